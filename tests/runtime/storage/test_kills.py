"""Real kills and a real lack of space. Each runs in a process of its own, from which writers are forked."""

import subprocess
import sys
import textwrap


def test_fifty_kills_never_lose_the_last_good_checkpoint(run_python):
    output = run_python("""
        import os, random, signal, time
        import numpy as np
        import tapewatch.runtime as tw

        def opened():
            weights = [tw.Variable(np.zeros(200_000, np.int32)) for _ in range(4)]
            manager = tw.train.CheckpointManager(tw.train.Checkpoint(weights=weights), "run", max_to_keep=1)
            path = manager.restore_or_initialize()
            number = int(weights[0].numpy()[0])
            assert all((x.numpy() == number).all() for x in weights)
            assert path is None or path == f"run/ckpt-{number}.safetensors"
            return manager, weights, number

        def write_forever(pipe):
            manager, weights, number = opened()
            while True:
                number += 1
                for x in weights:
                    x.assign(np.full(200_000, number, np.int32))
                start = time.perf_counter()
                manager.save(number)
                os.write(pipe, f"{number} {time.perf_counter() - start}\\n".encode())

        dice, caught_writing = random.Random(0), 0
        for _ in range(50):
            ours, theirs = os.pipe()
            if not (child := os.fork()):
                try:
                    write_forever(theirs)
                finally:
                    os._exit(1)
            os.close(theirs)
            with open(ours) as reports:
                lines = [reports.readline()]
                # In units of a save, so that the moments spread over one on a machine of any speed.
                time.sleep(dice.uniform(0, 2) * float(lines[0].split()[1]))
                os.kill(child, signal.SIGKILL)
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
                confirmed = int([*lines, *reports][-1].split()[0])
            caught_writing += any(map(tw.io.is_leftover, os.listdir("run")))
            assert opened()[2] in (confirmed, confirmed + 1)
            assert not [name for name in os.listdir("run") if name.endswith(".damaged")]
        opened()[0].save()
        print(caught_writing, len(os.listdir("run")))
    """)
    caught_writing, files_left = map(int, output.split())
    assert caught_writing > 0
    assert files_left == 1


FILL_THE_DISK = """
    import os, resource, sys
    import numpy as np
    import tapewatch.runtime as tw
    from tapewatch.monitoring.testing import Metrics

    folder, is_small = sys.argv[1], sys.argv[2] == "small"
    weights = tw.Variable(np.ones(150_000, np.int32))
    manager = tw.train.CheckpointManager(tw.train.Checkpoint(weights=weights), folder, max_to_keep=1)
    manager.save()
    if not is_small:
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
    weights.assign_add(weights)
    with Metrics() as metrics:
        try:
            manager.save()
        except tw.errors.OpError as error:
            print(error.error_code.name)
    manager.restore_or_initialize()
    print(metrics.delta("/tapewatch/checkpoint/errors", operation="save"), weights.numpy().max(), *os.listdir(folder))
"""


def test_a_full_disk_never_loses_the_last_good_checkpoint(tmp_path):
    """On a disk of 1 MB that only the child sees or, where users may not mount one, under a limit on file size."""
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"', tmp_path]
    attempts = [([], "limited")]
    if subprocess.run(["env", *mounted, "true"], capture_output=True).returncode == 0:
        attempts.append((mounted, "small"))
    for prefix, disk in attempts:
        command = [*prefix, sys.executable, "-c", textwrap.dedent(FILL_THE_DISK), tmp_path / disk, disk]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path.parent)
        assert done.stdout.split() == ["RESOURCE_EXHAUSTED", "1", "1", "ckpt-1.safetensors"], done.stderr
