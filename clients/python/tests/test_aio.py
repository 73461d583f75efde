import asyncio
import os
import signal
import unittest

import cgrun
import cgrun.aio
from support import PATIENCE, Lifeline, server_of


class Asyncio(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self) -> None:
        asyncio.get_running_loop().set_debug(False)

    async def test_steps_run_side_by_side(self) -> None:
        texts = [str(n) * 100_000 for n in range(30)]
        async with cgrun.aio.open(sandbox=True) as run:
            await run.exec(["mkfifo", "/tmp/fifo"])
            # Neither of these two can end before the other has started.
            reader, _, *echoes = await asyncio.gather(
                run.exec(["cat", "/tmp/fifo"]), run.exec(["sh", "-c", "echo met >/tmp/fifo"]),
                *(run.exec(["cat"], input=text) for text in texts))
        self.assertEqual(reader.stdout, "met\n")
        self.assertTrue([echo.stdout for echo in echoes] == texts)
        assert run.result is not None
        self.assertEqual((run.result.ok, run.result.report["steps"]["total"]), (True, 33))

    async def test_streams(self) -> None:
        run = await cgrun.aio.open()
        self.addAsyncCleanup(run.close)
        async with await run.start(["sh", "-c", "echo ready; read x; stty size; exec sleep 600"], tty=True) as step:
            shown = ""
            async for chunk in step:
                shown += chunk.text
                if shown == "ready\r\n":
                    await step.resize(5, 7)
                    await step.write("go\n")
                elif shown == "ready\r\ngo\r\n5 7\r\n":
                    await step.signal("USR1")
            self.assertEqual((await step.wait()).signal, "SIGUSR1")

    async def test_a_slow_reader_slows_the_step(self) -> None:
        lifeline = Lifeline(self)
        async with cgrun.aio.open() as run:
            step = await run.start(lifeline.command("seq 2000000"))
            await asyncio.to_thread(lifeline.wait_for_start)
            self.assertFalse(await asyncio.to_thread(lifeline.released, 1))
            self.assertEqual(sum([chunk.text.count("\n") async for chunk in step]), 2000000)

    async def test_cancelling_exec_stops_its_step(self) -> None:
        lifeline = Lifeline(self)
        async with cgrun.aio.open() as run:
            task = asyncio.create_task(run.exec(lifeline.command()))
            await asyncio.to_thread(lifeline.wait_for_start)
            task.cancel()
            self.assertTrue(await asyncio.to_thread(lifeline.released, PATIENCE))
            self.assertTrue((await run.exec(["true"])).ok)

    async def test_cancelling_start_after_its_command_runs_stops_the_step(self) -> None:
        lifeline = Lifeline(self)
        async with cgrun.aio.open() as run:
            task = asyncio.create_task(run.start(lifeline.command(), detach=True))
            await asyncio.sleep(0)
            # This blocks the loop, so the task cannot see its response.
            lifeline.wait_for_start()
            task.cancel()
            self.assertTrue(await asyncio.to_thread(lifeline.released, PATIENCE))

    async def test_cancelling_wait_leaves_the_step(self) -> None:
        async with cgrun.aio.open() as run:
            step = await run.start(["cat"])
            with self.assertRaises(asyncio.TimeoutError):
                await asyncio.wait_for(step.wait(), 0.01)
            await step.write(close=True)
            self.assertTrue((await step.wait()).ok)

    async def test_update_and_connect(self) -> None:
        async with cgrun.aio.open() as run, cgrun.aio.connect(run.id) as guest:
            step = await guest.start(["sleep", "600"])
            await guest.update(timeout=0.01)
            self.assertEqual((await step.wait()).outcome, "stopped")
        assert run.result is not None
        self.assertEqual(run.result.outcome, "timeout")

    async def test_a_refusal(self) -> None:
        with self.assertRaises(cgrun.Error) as caught:
            await cgrun.aio.open(timeout="soon")
        self.assertEqual((caught.exception.code, caught.exception.key), ("invalid", "timeout"))

    async def test_losing_the_server_ends_every_wait(self) -> None:
        lifeline = Lifeline(self)
        run = await cgrun.aio.open()
        waiting = asyncio.create_task(run.exec(lifeline.command()))
        await asyncio.to_thread(lifeline.wait_for_start)
        server = server_of(run)
        self.addCleanup(os.close, server)
        signal.pidfd_send_signal(server, signal.SIGKILL)
        for wait in waiting, run.close():
            with self.assertRaisesRegex(cgrun.Error, "was lost"):
                await wait
        self.assertTrue(lifeline.released(PATIENCE))
