"""The data files: fetched on first use, checked against checksums, and kept in `NMJAX_DATA`."""

import os
import warnings
from pathlib import Path

REGISTRY = Path(__file__).with_name("registry.txt")
_TIMEOUT_SECONDS = 15


def data_file(name: str) -> Path:
    """The path of a file in the registry, such as "proben1/cancer1.dt"."""
    # In a notebook, the import warns of missing widgets for a progress bar that is not used here.
    with warnings.catch_warnings(action="ignore"):
        import pooch  # noqa: PLC0415 (slow to import, and most users need no files)

    folder = Path(os.environ.get("NMJAX_DATA") or pooch.os_cache("nmjax")).expanduser().absolute()
    files = pooch.create(folder, base_url="")
    files.load_registry(REGISTRY)
    path, url = folder / name, files.get_url(name)
    if path.exists():
        # Pooch would overwrite a file that differs, and it may be the user's own.
        if pooch.file_hash(str(path)) != files.registry[name]:
            raise OSError(
                f"{path} fails its checksum, so it is damaged or is another file. "
                f"Move it away, and it will be fetched from {url}."
            )
        return path
    try:
        files.fetch(name, downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS))
    except (OSError, ValueError) as error:
        raise FileNotFoundError(
            f"This problem needs {name}, which could not be downloaded. Save {url} as {path}, "
            f"or set NMJAX_DATA to a folder that holds it. The cause: {error}"
        ) from None
    return path
