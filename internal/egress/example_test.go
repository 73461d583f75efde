package egress_test

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"net/url"

	"github.com/cgrun/cgrun/internal/egress"
)

func Example() {
	rule, err := egress.ParseRule("*.example.com:443")
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	proxy := &egress.Proxy{Rules: []egress.Rule{rule}}
	go func() { _ = proxy.Serve(listener) }()

	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: listener.Addr().String()})}}
	response, err := client.Get("http://tracker.invalid/")
	if err != nil {
		log.Fatal(err)
	}
	_ = response.Body.Close()
	_ = proxy.Close()

	fmt.Println(response.Status)
	fmt.Println(proxy.Denied())
	// Output:
	// 403 Forbidden by cgrun: add --allow-host tracker.invalid
	// [{tracker.invalid 1}] 1
}
