package secret

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxRequests bounds the requests being served, and so the memory for their
	// replies. One HTTP/2 connection can carry many.
	maxRequests = 256
	// patience bounds each wait that the client did not ask for: for a handshake, a
	// request's head, a free place among maxRequests, and the delivery of a request
	// whose client has gone.
	patience = 30 * time.Second
	// replyWait is how long a delivered request is kept up after its client has gone.
	// A client that has only closed its sending side looks the same, and gets a quick reply.
	replyWait = 250 * time.Millisecond
)

// ServeHTTP sends one of the client's requests on to the server.
func (s *session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.serving.RLock()
	defer s.serving.RUnlock()
	body := &watchedBody{ReadCloser: r.Body}
	// closeIfUnread keeps the rest of a request's body from being read as the next request.
	closeIfUnread := func() {
		if r.ProtoMajor == 1 && r.ContentLength != 0 && !body.ended.Load() {
			w.Header().Set("Connection", "close")
		}
	}
	refuse := func(status int, err error) {
		closeIfUnread()
		http.Error(w, "cgrun: "+err.Error(), status)
	}
	// Without this, the start of an HTTP/1 reply would cut the request's body short.
	_ = http.NewResponseController(w).EnableFullDuplex()

	if err := s.authorize(r, s.Target, s.encrypted); errors.Is(err, errWrongHost) {
		refuse(http.StatusMisdirectedRequest, err)
		return
	} else if err != nil {
		refuse(http.StatusForbidden, err)
		return
	}
	ctx, cancel := s.outlast(r.Context())
	defer cancel()
	select {
	case s.requests <- struct{}{}:
		defer func() { <-s.requests }()
	case <-ctx.Done():
		panic(http.ErrAbortHandler)
	case <-time.After(patience):
		refuse(http.StatusServiceUnavailable, fmt.Errorf("%d requests to hosts with secrets are already under way", maxRequests))
		return
	}
	proxy := httputil.ReverseProxy{
		Transport: s.transport, FlushInterval: -1, BufferPool: &s.buffers, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: s.address,
		ModifyResponse: func(*http.Response) error {
			closeIfUnread()
			// An empty entry stops net/http from guessing a type where the server gave none.
			w.Header()["Content-Type"] = nil
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			refuse(http.StatusBadGateway, fmt.Errorf("%s: %w", s.Target.Name, err))
		},
	}
	out := r.WithContext(ctx)
	out.Body = body
	proxy.ServeHTTP(w, out)
}

// address directs a request to the session's server, whatever its URL says. Forwarded
// and X-Forwarded-Host, which some servers route by, have been removed by now.
func (s *session) address(r *httputil.ProxyRequest) {
	u := r.Out.URL
	u.Scheme, u.User, u.Host = "http", nil, net.JoinHostPort(s.Target.Name, strconv.Itoa(int(s.Target.Port)))
	if s.encrypted {
		u.Scheme = "https"
	}
	// ReverseProxy drops the parts of a query that it cannot parse.
	u.RawQuery = r.In.URL.RawQuery
}

// outlast returns the context in which a request is sent on. net/http cancels a
// request's own as soon as its client hangs up, which would lose a request that the
// client wrote just before. This one lasts until the request has been delivered.
func (s *session) outlast(request context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(request))
	delivered := make(chan struct{})
	markDelivered := sync.OnceFunc(func() { close(delivered) })
	stopForSession := context.AfterFunc(s.ctx, cancel)
	stopForClient := context.AfterFunc(request, func() {
		select {
		case <-delivered:
			time.AfterFunc(replyWait, cancel)
		case <-time.After(patience):
			cancel()
		case <-ctx.Done():
		}
	})
	trace := &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { markDelivered() }}
	return httptrace.WithClientTrace(ctx, trace), func() {
		stopForSession()
		stopForClient()
		cancel()
	}
}

// A watchedBody notes that it has been read to its end.
type watchedBody struct {
	io.ReadCloser
	ended atomic.Bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		b.ended.Store(true)
	}
	return n, err
}

// A bufferPool saves ReverseProxy from allocating a buffer for each reply.
type bufferPool struct{ pool sync.Pool }

type buffer = [32 << 10]byte

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*buffer); ok {
		return b[:]
	}
	return new(buffer)[:]
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*buffer)(b)) }
