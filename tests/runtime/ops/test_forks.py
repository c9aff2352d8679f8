"""The pool and the heap in a forked child. `.ci/sanitize` says why it cannot run these."""


def test_no_thread_starts_before_it_is_needed_and_a_forked_child_gets_its_own(run_python):
    output = run_python("""
        import os
        import tapewatch.runtime as tw
        from tapewatch.runtime.backends.cpu.native import _threads

        def threads_after_relu(size):
            before = len(os.listdir("/proc/self/task"))
            assert not tw.nn.relu(-tw.ones([size])).numpy().any()
            return len(os.listdir("/proc/self/task")) - before

        _threads.set_count(3)
        print(threads_after_relu(100), threads_after_relu(10**6), threads_after_relu(10**6), flush=True)
        if os.fork() == 0:
            print(threads_after_relu(10**6), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output.split() == ["0", "2", "0", "2"]


def test_children_that_are_forked_amid_other_threads_work_get_right_results(run_python):
    output = run_python("""
        import contextvars, os, threading, warnings
        import numpy as np
        from tapewatch.runtime.backends.cpu.native import _heap, _products, _threads

        warnings.simplefilter("ignore", DeprecationWarning)
        a, stop = np.ones((200, 200), np.float32), threading.Event()

        def is_right():
            _heap.install()
            return bool((_products.matmul(a, a) == 200).all())

        def work(count):
            while not stop.is_set():
                _threads.set_count(count)
                results.add(is_right())

        results = set()
        threads = [threading.Thread(target=work, args=(count,), daemon=True) for count in (2, 4)]
        for thread in threads:
            thread.start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                os._exit(0 if contextvars.Context().run(is_right) else 1)
            results.add(os.waitpid(child, 0)[1] == 0)
        stop.set()
        for thread in threads:
            thread.join()
        print(results)
    """)
    assert output.strip() == "{True}"
