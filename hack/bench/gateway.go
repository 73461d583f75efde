package main

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	clientCommand = "client"
	blockSize     = 128 << 10
)

// gateway runs each client in a sandbox and bare, against servers in this process. The clients time
// themselves, so the launch does not count.
func (b *bench) gateway() error {
	raw, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer raw.Close()
	go serveBlocks(raw)
	secure := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+os.Getenv("TOKEN") {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer secure.Close()
	dir, _ := os.Getwd()
	err = errors.Join(os.Setenv("TOKEN", "a-made-up-token"), os.Setenv("SSL_CERT_FILE", dir+"/server.pem"),
		os.WriteFile("server.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))
	if err != nil {
		return err
	}
	defer func() { _ = os.Unsetenv("SSL_CERT_FILE") }()

	blocks, calls := b.scaled(16384, 16), b.scaled(1000, 3)
	for _, row := range []struct {
		work, unit, kind string
		n                int
	}{
		{fmt.Sprintf("download %d MiB through the gateway", blocks*blockSize>>20), "ms", "down", blocks},
		{fmt.Sprintf("upload %d MiB through the gateway", blocks*blockSize>>20), "ms", "up", blocks},
		{"a new connection and its first answer", "µs", "connect", calls},
		{"a request with a secret, on a kept connection", "µs", "request", calls},
	} {
		address, rule := raw.Addr().String(), "--allow-host="
		if row.kind == "request" {
			address, rule = secure.Listener.Addr().String(), "--secret=TOKEN="
		}
		client := fmt.Sprintf("bench %s %s %s %d", clientCommand, row.kind, address, row.n)
		if err := compare(row.work, "a direct connection", row.unit, b.scaled(7, 1), selfTimed("cgrun "+rule+address+" -- "+client), selfTimed(client)); err != nil {
			return err
		}
	}
	return b.gatewayLaunch()
}

func (b *bench) gatewayLaunch() error {
	return compare("`true` in a sandbox with a gateway", "the same without one", "ms", b.scaled(40, 2),
		timedLine("cgrun --allow-host api.test -- true"), timedLine("cgrun --sandbox -- true"))
}

// selfTimed is a trial whose command prints the figure.
func selfTimed(line string) trial {
	return func() (float64, error) {
		out, err := command(strings.Fields(line)...).Output()
		if err != nil {
			return 0, fmt.Errorf("%s: %w", line, err)
		}
		return strconv.ParseFloat(string(bytes.TrimSpace(out)), 64)
	}
}

// serveBlocks reads how many blocks a client sends and wants, takes and sends those, and closes.
func serveBlocks(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			var up, down int
			if header := make([]byte, 16); readBlocks(conn, header, 1) == nil {
				_, _ = fmt.Sscan(string(header), &up, &down)
			}
			if block := blockFor(up + down); readBlocks(conn, block, up) == nil {
				_ = writeBlocks(conn, block, down)
			}
		}()
	}
}

// blockFor spares a connection that moves no block the cost of making one.
func blockFor(blocks int) []byte { return make([]byte, min(blocks, 1)*blockSize) }

func readBlocks(conn net.Conn, block []byte, n int) (err error) {
	for ; n > 0 && err == nil; n-- {
		_, err = io.ReadFull(conn, block)
	}
	return err
}

func writeBlocks(conn net.Conn, block []byte, n int) (err error) {
	for ; n > 0 && err == nil; n-- {
		_, err = conn.Write(block)
	}
	return err
}

// exchange sends and receives that many blocks on a new connection, and waits for the server to close it.
func exchange(address string, up, down int) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	block := blockFor(up + down)
	_, err = fmt.Fprintf(conn, "%8d%8d", up, down)
	err = errors.Join(err, writeBlocks(conn, block, up), readBlocks(conn, block, down))
	_, endErr := io.ReadAll(conn)
	return errors.Join(err, endErr)
}

func request(address string) error {
	r, err := http.NewRequest(http.MethodGet, "https://"+address, nil)
	if err != nil {
		return err
	}
	r.Header.Set("Authorization", "Bearer "+os.Getenv("TOKEN"))
	answer, err := http.DefaultClient.Do(r)
	if err != nil {
		return err
	}
	if err := answer.Body.Close(); answer.StatusCode != http.StatusOK {
		return errors.Join(errors.New("the server answered "+answer.Status), err)
	}
	return nil
}

// client prints the milliseconds of a transfer, or the median microseconds of a call.
func client() error {
	if len(os.Args) != 5 {
		return errors.New("usage: bench client down|up|connect|request ADDRESS COUNT")
	}
	kind, address := os.Args[2], os.Args[3]
	n, err := strconv.Atoi(os.Args[4])
	if err != nil {
		return err
	}
	timing := func(unit time.Duration, work func() error) trial {
		return func() (float64, error) {
			start := time.Now()
			err := work()
			return float64(time.Since(start)) / float64(unit), err
		}
	}
	measure := map[string]trial{
		"down":    timing(time.Millisecond, func() error { return exchange(address, 0, n) }),
		"up":      timing(time.Millisecond, func() error { return exchange(address, n, 0) }),
		"connect": backToBack(n, timing(time.Microsecond, func() error { return exchange(address, 0, 0) })),
		"request": backToBack(n, timing(time.Microsecond, func() error { return request(address) })),
	}[kind]
	if measure == nil {
		return fmt.Errorf("no client is called %q", kind)
	}
	figure, err := measure()
	fmt.Println(figure)
	return err
}
