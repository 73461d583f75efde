import concurrent.futures
import datetime
import os
import pathlib
import pickle
import signal
import socket
import subprocess
import sys
import threading
import unittest
from collections.abc import Callable

import cgrun
from support import PATIENCE, Lifeline, server_of

EVERY_BYTE = bytes(range(256))


class Steps(unittest.TestCase):
    shared: cgrun.Run

    @classmethod
    def setUpClass(cls) -> None:
        cls.shared = cgrun.open(sandbox=True, setenv={"OF_THE_RUN": "1"})
        cls.addClassCleanup(cls.shared.close)

    def test_a_failure_is_a_result(self) -> None:
        result = self.shared.exec(["sh", "-c", "echo out; echo err >&2; exit 3"])
        self.assertEqual((result.outcome, result.exit_code, result.verdict, result.ok), ("exited", 3, "clean", False))
        self.assertEqual((result.stdout, result.stderr), ("out\n", "err\n"))
        self.assertRegex(result.id, f"^{self.shared.id}/[0-9]+$")
        with self.assertRaisesRegex(cgrun.Failed, "status 3.*err") as caught:
            result.check()
        self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).result.exit_code, 3)

    def test_a_missing_program_is_a_result(self) -> None:
        result = self.shared.exec(["no-such-program"])
        self.assertEqual((result.outcome, result.exit_code), ("exec_failed", 127))
        self.assertEqual(self.shared.start(["no-such-program"]).wait().outcome, "exec_failed")

    def test_a_refusal_names_its_argument(self) -> None:
        with self.assertRaises(cgrun.Error) as caught:
            self.shared.exec(["true"], idle_timeout="soon")
        self.assertEqual((caught.exception.code, caught.exception.key), ("invalid", "idle_timeout"))
        with self.assertRaisesRegex(cgrun.Error, "must be an array"):
            self.shared.exec("true")
        with self.assertRaisesRegex(cgrun.Error, "longer than the limit"):
            self.shared.exec(["cat"], input="x" * (17 << 20))
        self.assertTrue(self.shared.exec(["true"]).ok)

    def test_steps_share_the_sandbox(self) -> None:
        self.shared.exec(["sh", "-c", "echo kept >/tmp/shared"]).check()
        script = "cat shared; echo $OF_THE_RUN $OWN"
        result = self.shared.exec(["sh", "-c", script], working_directory=pathlib.Path("/tmp"), setenv={"OWN": 2})
        self.assertEqual(result.stdout, "kept\n1 2\n")

    def test_any_bytes_survive(self) -> None:
        self.assertEqual(self.shared.exec(["cat"], input=EVERY_BYTE).stdout_bytes, EVERY_BYTE)
        result = self.shared.exec(["sh", "-c", 'printf %s "$0$1$V" >&2', b"\xff", "é\udcfe"], setenv={"V": b"\xfd"})
        self.assertEqual((result.stderr_bytes, result.stderr), (b"\xff\xc3\xa9\xfe\xfd", "\ufffdé\ufffd\ufffd"))

    def test_truncated_output_is_not_ok(self) -> None:
        result = self.shared.exec(["seq", "10000"], capture="1K")
        self.assertEqual((result.exit_code, result.truncated, result.ok), (0, True, False))

    def test_a_timeout_leaves_nothing(self) -> None:
        lifeline = Lifeline(self)
        result = self.shared.exec(lifeline.command(), timeout=datetime.timedelta(seconds=2))
        self.assertEqual((result.outcome, result.verdict), ("timeout", "clean"))
        self.assertTrue(lifeline.released())

    def test_kept_leftovers_live_on(self) -> None:
        lifeline = Lifeline(self)
        result = self.shared.exec(lifeline.command("sleep 600 &"), keep_leftovers=True)
        self.assertEqual((result.ok, result.verdict), (True, None))
        self.assertFalse(lifeline.released())

    def test_output_comes_while_the_step_runs(self) -> None:
        with self.shared.start(["sh", "-c", r"printf 'a\303'; read x; printf '\251'; read x; echo $x >&2"]) as step:
            chunks = iter(step)
            self.assertEqual(next(chunks), ("stdout", b"a\xc3", "a"))
            with self.assertRaises(TimeoutError):
                step.wait(0.01)
            step.write("\n")
            self.assertEqual(next(chunks), ("stdout", b"\xa9", "é"))
            step.write("end\n", close=True)
            self.assertEqual(list(chunks), [("stderr", b"end\n", "end\n")])
            self.assertTrue(step.wait().ok)

    def test_input_longer_than_a_request(self) -> None:
        data = EVERY_BYTE * (70 << 10)
        step = self.shared.start(["cat"])
        step.write(data, close=True)
        self.assertTrue(b"".join(chunk.data for chunk in step) == data)

    def test_dropped_output_is_an_error(self) -> None:
        size = 70 << 20
        step = self.shared.start(["sh", "-c", f"tr '\\0' x </dev/zero | head -c {size}"])
        step.wait()
        with self.assertRaisesRegex(cgrun.Error, "were dropped") as caught:
            next(iter(step))
        self.assertEqual(int(str(caught.exception).split()[0]) + sum(len(chunk.data) for chunk in step), size)

    def test_a_terminal(self) -> None:
        step = self.shared.start(["sh", "-c", "stty size; read x; stty size"], tty=True, rows=10, columns=50)
        shown = ""
        for chunk in step:
            shown += chunk.text
            if shown == "10 50\r\n":
                step.resize(20, 60)
                step.write("go\n")
        self.assertEqual(shown, "10 50\r\ngo\r\n20 60\r\n")

    def test_a_signal(self) -> None:
        step = self.shared.start(["sleep", "600"])
        step.signal(signal.SIGUSR1)
        self.assertEqual(step.wait().signal, "SIGUSR1")
        with self.assertRaises(cgrun.Error) as caught:
            step.signal("TERM")
        self.assertEqual(caught.exception.code, "ended")

    def test_leaving_a_block_stops_the_step(self) -> None:
        lifeline = Lifeline(self)
        with self.shared.start(lifeline.command(), detach=True) as step:
            lifeline.wait_for_start()
        self.assertTrue(lifeline.released())
        self.assertEqual(step.wait().outcome, "stopped")

    def test_threads_get_their_own_results(self) -> None:
        texts = [str(n) * 100_000 for n in range(60)]
        with concurrent.futures.ThreadPoolExecutor(12) as pool:
            echoed = list(pool.map(lambda text: self.shared.exec(["cat"], input=text).stdout, texts))
        self.assertTrue(echoed == texts)

    def test_ctrl_c_stops_the_step_and_not_the_run(self) -> None:
        lifeline = Lifeline(self)
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))

        def interrupt() -> None:
            lifeline.wait_for_start()
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

        with self.assertRaises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            self.shared.exec(lifeline.command())
        self.assertTrue(lifeline.released(PATIENCE))
        self.assertTrue(self.shared.exec(["true"]).ok)

    def test_connect_leaves_the_run_and_its_detached_steps(self) -> None:
        detached, attached = Lifeline(self), Lifeline(self)
        with cgrun.connect(self.shared.id) as guest:
            guest.start(detached.command(), detach=True)
            guest.start(attached.command())
            detached.wait_for_start()
            attached.wait_for_start()
        self.assertEqual((guest.result, detached.released(), attached.released()), (None, False, True))
        self.assertTrue(self.shared.exec(["true"]).ok)


class Runs(unittest.TestCase):
    def test_closing_ends_the_steps(self) -> None:
        lifeline = Lifeline(self)
        descriptors = os.listdir("/proc/self/fd")
        with cgrun.open() as run:
            step = run.start(lifeline.command())
            lifeline.wait_for_start()
        assert run.result is not None
        self.assertTrue(lifeline.released())
        self.assertEqual((run.result.ok, run.result.report["steps"]["total"]), (True, 1))
        self.assertEqual(step.wait().outcome, "stopped")
        self.assertIs(run.close(), run.result)
        with self.assertRaisesRegex(cgrun.Error, "has been closed"):
            run.exec(["true"])
        self.assertEqual(os.listdir("/proc/self/fd"), descriptors)

    def test_a_run_that_is_not_clean_raises(self) -> None:
        # Without a sandbox, the parent of a step's subreaper is the run's supervisor.
        kill_supervisor = "kill -KILL $(ps -o ppid= -p $PPID); sleep 600"
        with self.assertRaises(cgrun.NotClean) as caught:
            with cgrun.open() as run:
                run.exec(["sh", "-c", kill_supervisor])
        self.assertEqual(caught.exception.result.outcome, "supervisor_lost")

    def test_update_moves_the_deadline(self) -> None:
        with cgrun.open(timeout="1h") as run:
            step = run.start(["sleep", "600"])
            run.update(timeout=0.01)
            self.assertEqual(step.wait(PATIENCE).outcome, "stopped")
        assert run.result is not None
        self.assertEqual((run.result.outcome, run.result.ok), ("timeout", False))

    def test_refusals(self) -> None:
        with self.assertRaisesRegex(cgrun.Error, 'unknown key "memroy"; the nearest is "memory"'):
            cgrun.open(memroy="1G")  # type: ignore[call-arg]
        with self.assertRaisesRegex(cgrun.Error, "install cgrun"):
            cgrun.open(executable="/no/such/cgrun")
        with cgrun.connect("zzzzzzzz") as run, self.assertRaises(cgrun.Error) as caught:
            run.exec(["true"])
        self.assertEqual((caught.exception.code, caught.exception.key), ("not_found", "run"))

    def test_a_default_socket_timeout_changes_nothing(self) -> None:
        self.addCleanup(socket.setdefaulttimeout, None)
        socket.setdefaulttimeout(0.001)
        with cgrun.open() as run:
            self.assertTrue(run.exec(["sleep", "0.1"]).ok)

    def test_losing_the_server_ends_every_wait_and_the_run(self) -> None:
        lifeline = Lifeline(self)
        run = cgrun.open()
        step = run.start(lifeline.command())
        lifeline.wait_for_start()
        server = server_of(run)
        self.addCleanup(os.close, server)
        signal.pidfd_send_signal(server, signal.SIGKILL)
        waits: list[Callable[[], object]] = [step.wait, lambda: list(step), run.close]
        for wait in waits:
            with self.assertRaises(cgrun.Error) as caught:
                wait()
            self.assertEqual(caught.exception.code, "lost")
        self.assertTrue(lifeline.released(PATIENCE))

    def test_the_run_ends_with_this_process_despite_a_forked_child(self) -> None:
        lifeline = Lifeline(self)
        program = """
import cgrun, os, sys
run = cgrun.open()
run.start(sys.argv[1:], detach=True)
if os.fork() == 0:
    try:
        run.exec(["true"])
    except cgrun.Error as error:
        run.close()
        print(error.code, flush=True)
sys.stdin.read()
os._exit(0)
"""
        argv = [sys.executable, "-c", program, *lifeline.command()]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
            assert parent.stdout is not None
            self.assertEqual(parent.stdout.readline(), b"ended\n")
            lifeline.wait_for_start()
            self.assertFalse(lifeline.released())
            parent.kill()
            self.assertTrue(lifeline.released(PATIENCE))
