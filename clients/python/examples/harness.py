"""Run three tests against a server, all in one sandbox. Two of the tests misbehave."""

import cgrun

FETCH = ["curl", "-fsS", "--retry", "60", "--retry-delay", "1", "--retry-connrefused", "http://127.0.0.1:8000/"]

with cgrun.open(sandbox=True, memory="512M") as run:
    server = run.start(["python3", "-m", "http.server", "--bind", "127.0.0.1", "8000"], detach=True)

    print("fetch:", run.exec(FETCH, timeout=90).outcome)
    print("hang: ", run.exec(["sh", "-c", "setsid sleep 600 & sleep 600"], timeout=1).outcome)
    print("hog:  ", run.exec(["tail", "/dev/zero"], memory="32M").outcome)
    print("the server still answers:", run.exec(FETCH, timeout=10).ok)

    print("server:", server.stop().verdict)

assert run.result is not None
print("run:", run.result.verdict)
