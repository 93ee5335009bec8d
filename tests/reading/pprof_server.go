// Serves net/http/pprof on loopback, with TLS and on go.sock, and has known things to show.
// Below other prefixes it guards those routes, or spoils them in one way each.
package main

import (
	"bufio"
	"context"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	_ "net/http/pprof"
	"os"
	"path"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"time"
)

var kept [8][]byte

//go:noinline
func keepBlocks() {
	for i := range kept {
		kept[i] = make([]byte, 1<<20)
	}
}

//go:noinline
func park(started *sync.WaitGroup) {
	started.Done()
	select {}
}

//go:noinline
func contend() {
	var lock sync.Mutex
	for pprof.Lookup("mutex").Count() == 0 || pprof.Lookup("block").Count() == 0 {
		lock.Lock()
		go func() {
			time.Sleep(5 * time.Millisecond)
			lock.Unlock()
		}()
	}
}

// Says "recording" once it has used enough CPU to be in a profile.
//
//go:noinline
func spin(until context.Context) {
	for round := 0; until.Err() == nil; round++ {
		if round == 20_000_000 {
			fmt.Println("recording")
		}
	}
}

func serve(w http.ResponseWriter, r *http.Request) {
	if path.Base(r.URL.Path) == "profile" {
		go spin(r.Context())
	}
	http.DefaultServeMux.ServeHTTP(w, r)
}

func spoil(how string, w http.ResponseWriter, r *http.Request, elsewhere string) {
	switch how {
	case "page":
		fmt.Fprint(w, "\n<!DOCTYPE html><title>Sign in</title>")
	case "error-page":
		w.WriteHeader(502)
		fmt.Fprint(w, "<html>Bad Gateway</html>")
	case "echo":
		http.Error(w, "cannot serve "+r.RequestURI+" to "+r.Header.Get("Authorization"), 500)
	case "escape":
		http.Error(w, "\x1b[2Jbroken", 500)
	case "garbage":
		fmt.Fprint(w, "{}")
	case "away":
		http.Redirect(w, r, elsewhere+r.URL.Path, 302)
	case "moved":
		http.Redirect(w, r, r.URL.Path, 307)
	case "circle":
		http.Redirect(w, r, r.RequestURI, 302)
	case "cut":
		w.Header().Set("Content-Length", "1000")
		fmt.Fprint(w, "\x1f\x8b")
	case "endless":
		for block := make([]byte, 1<<20); r.Context().Err() == nil; {
			w.Write(block)
		}
	case "slow":
		for ; r.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
			fmt.Fprint(w, "x")
			w.(http.Flusher).Flush()
		}
	case "silent":
		fmt.Println("stalling")
		<-r.Context().Done()
	}
}

func routes(elsewhere string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		how, rest, _ := strings.Cut(r.URL.Path[1:], "/")
		if how == "debug" {
			serve(w, r)
			return
		}
		r.URL.Path = "/" + rest
		_, password, _ := r.BasicAuth()
		isKnown := r.Header.Get("Authorization") == "Bearer marker-token" ||
			password == "marker@password" || r.URL.Query().Get("key") == "marker-key"
		switch {
		case how == "guarded" && !isKnown:
			http.Error(w, "who is there?", 401)
		case how != "guarded" && path.Base(rest) == "heap":
			spoil(how, w, r, elsewhere)
		default:
			serve(w, r)
		}
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	runtime.SetBlockProfileRate(1)
	runtime.SetMutexProfileFraction(1)
	// At any other rate, the first blocks fall under the default's countdown, and may be missed.
	runtime.MemProfileRate = 1
	kept[0] = make([]byte, 1<<20) // garbage, so that allocs differs from heap
	keepBlocks()
	runtime.MemProfileRate = 4096
	contend()
	var started sync.WaitGroup
	started.Add(7)
	pprof.Do(context.Background(), pprof.Labels("job", `say "hi"`), func(context.Context) {
		for i := 0; i < 7; i++ {
			go park(&started)
		}
	})
	started.Wait()
	runtime.GC()
	runtime.GC()

	// Whoever comes here has been led astray.
	decoy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		must(os.WriteFile("decoy-was-asked", nil, 0o600))
	}))
	plain := httptest.NewServer(routes(decoy.URL))
	secure := httptest.NewTLSServer(routes(decoy.URL))
	certificate := pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}
	must(os.WriteFile("ca.pem", pem.EncodeToMemory(&certificate), 0o600))
	socket, err := net.Listen("unix", "go.sock")
	must(err)
	go http.Serve(socket, routes(decoy.URL))

	for name, server := range map[string]*httptest.Server{"port": plain, "tls_port": secure, "decoy_port": decoy} {
		fmt.Println(name, server.Listener.Addr().(*net.TCPAddr).Port)
	}
	fmt.Println("ready")
	bufio.NewScanner(os.Stdin).Scan()
}
