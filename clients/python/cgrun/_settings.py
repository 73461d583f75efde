"""The keyword arguments. "go test ./internal/serve -update" writes this file."""

from typing import TypedDict

from ._values import Switch, Value, Values


class RunSettings(TypedDict, total=False):
    """The settings of open. Each means what the flag of that name does."""

    timeout: Value
    outer_timeout: Value
    idle_timeout: Value
    cpu_time: Value
    signal: Value
    grace: Value
    exit_grace: Value
    kill_wait: Value
    wait_all: Switch
    fail_on_leak: Switch
    memory: Value
    memory_high: Value
    swap: Value
    cpus: Value
    cpuset: Value
    pids: Value
    oom: Value
    resources: Value
    capture: Value
    on_overflow: Value
    strict_output: Switch
    log: Value
    stdin: Value
    tty: Value
    setenv: Values
    env_file: Values
    env_allow: Values
    working_directory: Value
    uid: Value
    gid: Value
    nice: Value
    scratch: Switch
    snapshot: Switch
    sidecar: Values
    backend: Value
    cgroup_parent: Value
    user: Switch
    system: Switch
    unit: Value
    if_running: Value
    slice: Value
    property: Values
    label: Values
    allow_missing: Values
    sandbox: Switch
    ro: Values
    rw: Values
    hide: Values
    tmpfs: Values
    cache: Switch
    state: Values
    toolchains: Switch
    git: Value
    net: Value
    allow_host: Values
    forward: Values
    publish: Values
    ssh_agent: Switch
    secret: Values
    secret_if_set: Values
    secret_header: Values
    allow_steps: Switch
    rootfs: Value
    bundle: Value
    report: Value
    history: Switch
    profile: Values


class StepSettings(TypedDict, total=False):
    """The settings of exec and start. Each means what the flag of that name does."""

    timeout: Value
    outer_timeout: Value
    idle_timeout: Value
    cpu_time: Value
    signal: Value
    grace: Value
    exit_grace: Value
    kill_wait: Value
    wait_all: Switch
    fail_on_leak: Switch
    keep_leftovers: Switch
    memory: Value
    memory_high: Value
    swap: Value
    cpus: Value
    cpuset: Value
    pids: Value
    oom: Value
    resources: Value
    capture: Value
    on_overflow: Value
    strict_output: Switch
    log: Value
    stdin: Value
    tty: Value
    setenv: Values
    env_file: Values
    working_directory: Value
    label: Values
    report: Value
    detach: Switch
    profile: Values


class UpdateSettings(TypedDict, total=False):
    """The settings of update. Each means what the flag of that name does."""

    timeout: Value
    memory: Value
    memory_high: Value
    swap: Value
    cpus: Value
    cpuset: Value
    pids: Value
    allow_host: Values
    deny_host: Values
