import numpy  # noqa: F401  It loads the library that is limited.
from threadpoolctl import ThreadpoolController

from partsight._blas import serial_blas


def test_serial_blas_restores_thread_limit_after_last_job():
    blas = ThreadpoolController().select(user_api="blas")

    def get_min_thread_count():
        return min(library.num_threads for library in blas.lib_controllers)

    with blas.limit(limits=2):
        with serial_blas:
            with serial_blas:
                assert get_min_thread_count() == 1
            assert get_min_thread_count() == 1
        assert get_min_thread_count() == 2
