package gateway

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// request is a client's request to the proxy.
type request struct {
	head
	method, version string
	target          target
	// authority and path are the parts of an http:// URL. A tunnel has none.
	authority, path string
	length          int64
}

func (r *request) tunnel() bool { return r.method == "CONNECT" }

func readRequest(from *bufio.Reader) (*request, error) {
	h, err := readHead(from)
	if err != nil {
		return nil, err
	}
	words := strings.Split(h.line, " ")
	if len(words) != 3 || words[2] != "HTTP/1.1" && words[2] != "HTTP/1.0" ||
		words[0] == "" || strings.ContainsFunc(words[0], func(c rune) bool { return (c < 'A' || c > 'Z') && c != '-' }) {
		return nil, errors.New("not an HTTP/1 request")
	}
	r := &request{head: h, method: words[0], version: words[2]}
	if r.tunnel() {
		if r.target, err = parseTarget(words[1]); err == nil && r.target.port == 0 {
			err = errors.New("CONNECT needs a port")
		}
	} else if err = r.parseURL(words[1]); err == nil {
		r.length, err = h.bodyLength()
	}
	return r, err
}

// parseURL leaves the path byte for byte as it came, since servers sign and
// route by it.
func (r *request) parseURL(url string) error {
	scheme, rest, _ := strings.Cut(url, "://")
	if !strings.EqualFold(scheme, "http") {
		return errors.New("this is a proxy: ask for an http:// URL, or use CONNECT")
	}
	rest, _, _ = strings.Cut(rest, "#")
	end := strings.IndexAny(rest+"/", "/?")
	t, err := parseTarget(rest[:end])
	if err != nil {
		return fmt.Errorf("the URL's host: %w", err)
	}
	r.authority, r.path = t.String(), "/"+strings.TrimPrefix(rest[end:], "/")
	t.port = cmp.Or(t.port, 80)
	r.target = t
	return nil
}

// outgoingHead returns the head to send to the server, or to an upstream proxy.
func (r *request) outgoingHead(via *hop) head {
	r.markLastMessage()
	// The client's own Host could name another site on the same server.
	r.header.Set("Host", r.authority)
	url := r.path
	if via != nil {
		url = "http://" + r.authority + r.path
		via.authorize(r.header)
	}
	return head{line: r.method + " " + url + " " + r.version, header: r.header}
}
