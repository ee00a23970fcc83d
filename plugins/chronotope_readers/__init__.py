"""The bundled file readers."""

import chronotope as ct

_TARGETS = {
    "excel": "excel:Excel",
    "grib": "grib:Grib",
    "image": "images:Image",
    "matlab": "matlab:Matlab",
    "matrix-market": "matrix_market:MatrixMarket",
    "netcdf": "netcdf:Netcdf",
    "numpy": "numpy_files:Numpy",
    "parquet": "parquet:Parquet",
    "tecplot": "tecplot:Tecplot",
    "text": "text.reader:Text",
    "tiff": "images:Tiff",
    "vtk": "vtk:Vtk",
    "zarr": "zarr_stores:Zarr",
}


@ct.hookimpl
def chronotope_components() -> list[ct.Component]:
    """List the bundled readers."""
    return [ct.Component(kind="reader", name=name, target=f"{__name__}.{target}") for name, target in _TARGETS.items()]
