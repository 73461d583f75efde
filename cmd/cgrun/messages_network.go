package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/pkg/report"
)

// deniedHosts names the hosts that the gateway refused, with the flags that would allow them.
func deniedHosts(box *report.Sandbox) []string {
	const most = 5
	if box == nil || box.Network.DeniedTotal == 0 {
		return nil
	}
	var hosts, flags []string
	denied := box.Network.Denied
	for _, d := range denied[:min(len(denied), most)] {
		hosts, flags = append(hosts, describeDenial(d)), append(flags, allowFlag(d))
	}
	if len(denied) > most {
		hosts = append(hosts, "and more hosts, which the report lists")
	}
	return []string{"denied " + strings.Join(hosts, ", ") + "; to allow, add " + strings.Join(flags, " ")}
}

func describeDenial(d report.Denial) string {
	if d.Count == 1 {
		return d.Host
	}
	return fmt.Sprintf("%s (%d times)", d.Host, d.Count)
}

func allowFlag(d report.Denial) string { return "--allow-host " + cmp.Or(d.MissingRule, d.Host) }

// describeTraffic is what "inspect" says of the gateway's work so far.
func describeTraffic(n report.Network) (lines []string) {
	if n.ProxyOnly != "" {
		lines = append(lines, "only clients of the proxy can connect: "+n.ProxyOnly)
	}
	if n.GatewayError != "" {
		lines = append(lines, "the gateway is lost: "+n.GatewayError)
	}
	for _, t := range n.Traffic {
		lines = append(lines, fmt.Sprintf("%s: connections %d, sent %s, received %s", t.Host, t.Connections, units.RoughSize(t.SentBytes), units.RoughSize(t.ReceivedBytes)))
	}
	for _, d := range n.Denied {
		lines = append(lines, "denied "+describeDenial(d)+"; needs "+allowFlag(d))
	}
	return lines
}
