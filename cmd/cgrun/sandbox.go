package main

import "github.com/cgrun/cgrun/pkg/runner"

type sandboxFlags struct{}

func (s *sandboxFlags) options() []option                  { return nil }
func (s *sandboxFlags) allowed(envAllow []string) []string { return envAllow }
func (s *sandboxFlags) apply(*runner.Spec) error           { return nil }
func (s *sandboxFlags) hasCommand() bool                   { return false }
