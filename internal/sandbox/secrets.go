package sandbox

import (
	"os"
	"slices"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/gateway/secret"
	"github.com/cgrun/cgrun/internal/sandbox/castore"
	"github.com/cgrun/cgrun/pkg/report"
)

func (p Policy) forSecrets() secret.Policy {
	return secret.Policy{Required: p.Secrets, IfSet: p.SecretsIfSet, Headers: p.SecretHeaders}
}

// FindSecrets takes each secret's value from the command's environment env, or else from
// this process's. After an error, the result serves only to conceal what was found.
func (p Policy) FindSecrets(env []string) (secret.Config, error) {
	return p.forSecrets().Resolve(func(name string) string {
		if value, ok := lookupEnv(env, name); ok {
			return value
		}
		return os.Getenv(name)
	})
}

// takeSecrets finds the real values, takes them out of the command's arguments, and
// allows their hosts.
func (s *Sandbox) takeSecrets() (err error) {
	if s.Secrets, err = s.policy.FindSecrets(s.Env); err != nil {
		return err
	}
	s.Args, s.policy.AllowHosts = s.Secrets.Conceal(s.Args), slices.Clone(s.policy.AllowHosts)
	for _, one := range s.Secrets.Secrets {
		for _, host := range one.Hosts {
			s.policy.AllowHosts = append(s.policy.AllowHosts, host.String())
		}
	}
	return nil
}

// addCertificates tells the programs of a sandbox that has a network which authorities to trust.
func (s *Sandbox) addCertificates() {
	if s.policy.Network != HostNetwork && !s.bridge.LeadsOut() {
		return
	}
	command := func(name string) string {
		value, _ := lookupEnv(s.Env, name)
		return value
	}
	s.certificates = castore.Add(s.builder, castore.Request{
		Command: command, Caller: os.Getenv, Inherit: s.bundle == nil, HasAuthority: len(s.Secrets.Secrets) > 0,
	})
	if len(s.Secrets.Secrets) > 0 {
		s.roots = s.certificates.CallersRoots()
	}
}

// trustGateway waits for the authority that the gateway makes, and puts it into the plan's
// files of certificates.
func (s *Sandbox) trustGateway() error {
	authority, err := s.bridge.Authority()
	if err != nil {
		return err
	}
	files, err := s.certificates.Files(authority)
	for path, content := range files {
		s.plan.SetContent(path, content)
	}
	return fault.Tag(report.CodeFailed, fault.Secrets, err)
}

// secretVariables returns the stand-ins and the CA variables.
func (s *Sandbox) secretVariables() []string {
	if s.certificates == nil {
		return nil
	}
	return slices.Concat(s.Secrets.Variables(), s.certificates.Variables)
}
