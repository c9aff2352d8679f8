"""The code path that kernels take, which is an instruction set: the widest here, unless a test has chosen another."""

cdef extern from *:
    """
    static int widest_path(void) {
    #ifdef __x86_64__
      if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
      return 1 + (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"));
    #else
      return 0;
    #endif
    }
    """
    int widest_path()

cdef int chosen = widest_path()


cdef int current_path() noexcept nogil:
    return chosen


def available():
    return ("portable", "avx2", "avx512")[: widest_path() + 1]


def current():
    return available()[chosen]


def use(name):
    global chosen
    chosen = available().index(name)
