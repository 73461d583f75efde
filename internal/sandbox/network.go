package sandbox

import (
	"os"
	"time"

	"github.com/cgrun/cgrun/internal/sandbox/network"
	"github.com/cgrun/cgrun/pkg/report"
)

// GatewayWait is the time that StopGateway should have.
const GatewayWait = network.DeliveryWait * 3 / 2

// addNetworkFiles adds to the view what the network's clients read.
func (s *Sandbox) addNetworkFiles() error {
	for path, content := range s.bridge.Files() {
		s.builder.Replace(path, content)
	}
	if s.bridge.LeadsOut() || s.policy.Network == HostNetwork {
		s.builder.OwnSSHIncludes()
	}
	if s.policy.SSHAgent {
		return s.builder.AddSSHAgent(os.Getenv("SSH_AUTH_SOCK"))
	}
	return nil
}

// StartGateway must come between Open and the launch. It returns the PID of the new child
// process, or 0 if the sandbox needs no gateway. The label is only for ps to show.
func (s *Sandbox) StartGateway(label string) (pid int, err error) {
	if pid, err = s.bridge.Start(s.User, s.roots, label); err == nil && len(s.Secrets.Secrets) > 0 {
		err = s.trustGateway()
	}
	return pid, err
}

// Network is for following and changing the network while the sandbox runs.
func (s *Sandbox) Network() *network.Bridge { return s.bridge }

// StopGateway does the part of Close that can take time, and returns the evidence that the
// gateway is gone. That is nil if there was none.
func (s *Sandbox) StopGateway(within time.Duration) *report.Layer { return s.bridge.Close(within) }
