package supervisor

func newSandbox(s *supervisor) launcher { return &direct{supervisor: s} }
