from .codec import can_save as can_save
from .store import check_name as check_name
from .store import open_result as open_result
from .store import save_result as save_result
from .store import write_dataset as write_dataset
from .training_data import describe_saved_windows as describe_saved_windows
from .training_data import restore_training_data as restore_training_data
