package gateway

import (
	"fmt"
	"net/netip"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/cgrun/cgrun/internal/gateway/protocol"
	"github.com/cgrun/cgrun/internal/must"
)

func query(name string, kind dnsmessage.Type) []byte {
	packed, _ := (&dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}}}).Pack()
	return packed
}

func TestTheResolverAnswersOnlyAllowedNamesAndAsksNoOne(t *testing.T) {
	s, dns, _ := start(t, allow("a.test:22", "*.b.test"))
	for _, c := range []struct {
		name string
		kind dnsmessage.Type
		want string
	}{
		{"a.test.", dnsmessage.TypeA, "198.19.0.1"},
		{"x.b.test.", dnsmessage.TypeA, "198.19.0.2"},
		{"A.Test.", dnsmessage.TypeA, "198.19.0.1"},
		{"a.test.", dnsmessage.TypeAAAA, "RCodeSuccess"},
		{"a.test.", dnsmessage.TypeTXT, "RCodeSuccess"},
		{"app.localhost.", dnsmessage.TypeA, "127.0.0.1"},
		{"b.test.", dnsmessage.TypeA, "RCodeNameError"},
		{"b.test.", dnsmessage.TypeAAAA, "RCodeNameError"},
		{"a.test:22.", dnsmessage.TypeA, "RCodeNameError"},
		{"\x1b[2J.test.", dnsmessage.TypeA, "RCodeNameError"},
	} {
		var reply dnsmessage.Message
		must.Do(t, reply.Unpack(s.answer(query(c.name, c.kind))))
		got := reply.RCode.String()
		if len(reply.Answers) > 0 {
			got = netip.AddrFrom4(reply.Answers[0].Body.(*dnsmessage.AResource).A).String()
		}
		if got != c.want {
			t.Errorf("%q, %v: got %s, want %s", c.name, c.kind, got, c.want)
		}
	}
	if denied, asked := fmt.Sprint(s.denials.take()), dns.questions(); denied != "[{b.test b.test 1}]" || len(asked) > 0 {
		t.Errorf("denied %s, and asked %v", denied, asked)
	}
}

func TestStandInsAreBoundedAndNeverReused(t *testing.T) {
	var s standIns
	for i := range maxStandIns + 1 {
		name := fmt.Sprint(i, ".test")
		addr, ok := s.address(name)
		if back, _ := s.name(netip.AddrFrom4(addr)); ok != (i < maxStandIns) || ok && back != name {
			t.Fatalf("%s got %v, %v, which leads to %q", name, addr, ok, back)
		}
	}
}

func FuzzResolver(f *testing.F) {
	f.Add(query("a.test.", dnsmessage.TypeA))
	s, _ := newServer(protocol.Setup{Rules: []string{"*.test"}})
	f.Fuzz(func(t *testing.T, packet []byte) {
		var reply dnsmessage.Message
		if answer := s.answer(packet); answer != nil && (reply.Unpack(answer) != nil || !reply.Response || len(answer) > 512) {
			t.Errorf("answered %q", answer)
		}
	})
}
