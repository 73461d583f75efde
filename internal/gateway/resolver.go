package gateway

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/cgrun/cgrun/internal/gateway/policy"
)

// maxStandIns bounds the names that one run can look up, which a wildcard rule does not.
const maxStandIns = 65_000

// standInRange is set aside for benchmarks (RFC 2544), so no real server has such an address.
func standInRange() netip.Prefix { return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 19}), 16) }

// standIns gives each name an address of its own, which never changes.
type standIns struct {
	mu      sync.Mutex
	numbers map[string]int
	// names[n-1] has the n-th address of the range.
	names []string
}

func (s *standIns) address(name string) (addr [4]byte, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.numbers == nil {
		s.numbers = map[string]int{}
	}
	if s.numbers[name] == 0 && len(s.names) < maxStandIns {
		s.names = append(s.names, name)
		s.numbers[name] = len(s.names)
	}
	number, addr := s.numbers[name], standInRange().Addr().As4()
	addr[2], addr[3] = byte(number>>8), byte(number)
	return addr, number != 0
}

func (s *standIns) name(addr netip.Addr) (string, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if standInRange().Contains(addr) {
		if number := int(addr.As4()[2])<<8 | int(addr.As4()[3]); number > 0 && number <= len(s.names) {
			return s.names[number-1], true
		}
	}
	return "", false
}

// answerQueries is the sandbox's DNS server. It asks no one, so an answer is never delayed.
func (s *server) answerQueries(socket net.PacketConn) {
	go func() {
		for query := make([]byte, 1500); ; {
			n, client, err := socket.ReadFrom(query)
			if errors.Is(err, net.ErrClosed) || errors.Is(err, os.ErrDeadlineExceeded) {
				return
			}
			if answer := s.answer(query[:n]); answer != nil {
				_, _ = socket.WriteTo(answer, client)
			}
		}
	}()
}

// answer returns nil if query is not one.
func (s *server) answer(query []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, OpCode: header.OpCode, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	if question, err := parser.Question(); err != nil || header.OpCode != 0 {
		reply.RCode = dnsmessage.RCodeFormatError
	} else {
		reply.Questions = []dnsmessage.Question{question}
		reply.Answers, reply.RCode = s.lookUp(question)
	}
	packed, _ := reply.Pack()
	return packed
}

func (s *server) lookUp(q dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
	t, err := policy.ParseTarget(q.Name.String())
	if err != nil || t.Addr.IsValid() || t.Port != 0 {
		return nil, dnsmessage.RCodeNameError
	}
	// Names below localhost are the sandbox itself (RFC 6761).
	rules, own := s.currentRules(), strings.HasSuffix("."+t.Host, ".localhost")
	allowed := rules.AllowsHost(t)
	if !allowed && !own {
		// A client asks for both kinds of address, which is one denial.
		if q.Type == dnsmessage.TypeA {
			_ = s.denials.count(t.Host, rules.Check(t))
		}
		return nil, dnsmessage.RCodeNameError
	}
	if q.Type != dnsmessage.TypeA {
		return nil, dnsmessage.RCodeSuccess
	}
	addr, ok := loopback4.As4(), true
	if allowed {
		addr, ok = s.standIns.address(t.Host)
	}
	if !ok {
		return nil, dnsmessage.RCodeServerFailure
	}
	return []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: q.Name, Class: dnsmessage.ClassINET, TTL: 60}, Body: &dnsmessage.AResource{A: addr},
	}}, dnsmessage.RCodeSuccess
}
