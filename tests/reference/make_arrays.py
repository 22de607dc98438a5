"""Writes the values 0, 1, …, 23 as a table of four rows, in several NumPy and HDF5 layouts."""

from pathlib import Path

import h5py
import numpy as np


def main() -> None:
    directory = Path(__file__).parent
    values = np.arange(24).reshape(4, 6)
    np.save(directory / "float32.npy", values.astype("<f4"))
    np.save(directory / "big_endian_int16.npy", values.astype(">i2"))
    np.save(directory / "fortran_images.npy", np.asfortranarray(values.reshape(4, 2, 3).astype("u1")))
    with h5py.File(directory / "two_datasets.h5", "w") as file:
        file.create_dataset("group/packed", data=values.astype("i4"), chunks=(3, 2), compression="gzip")
        file["named"] = values.astype("f8")
        file["named"].attrs["columns"] = list("abcdef")


if __name__ == "__main__":
    main()
