package main

import "github.com/cgrun/cgrun/pkg/runner"

func followTerminal(*runner.Process) (stop func()) { return func() {} }
