package sandbox

import (
	"os"

	"github.com/cgrun/cgrun/internal/gateway/secret"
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
