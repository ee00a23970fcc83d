from .transformer import Modes as Modes
