// Load uses a cluster through the official client, at its defaults and with no retries of its own.
// It prints "ready", works until its standard input ends, and prints a report as JSON.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const (
	deadline = 10 * time.Second
	slow     = time.Second
)

var (
	endpoint = flag.String("endpoint", "", "etcd's URL")
	files    = flag.String("tls", "", "a directory with ca.crt, and the certificate and its key in both.pem")
	password = flag.String("root-password", "", "log in as root")
	burst    = flag.Duration("burst", 0, "instead: for each line 'put|get WORKERS' of input, work for this long")
	clients  = flag.Int("applications", 24, "how many keep a connection, a lease and a watch")
	pause    = flag.Duration("pause", 30*time.Millisecond, "between an application's requests")
	stopping atomic.Bool
	began    = time.Now()
	value    = string(make([]byte, 256))
)

// An incident is a request that failed or was slow. Times are in seconds.
type incident struct {
	At    float64 `json:"at"`
	Took  float64 `json:"took"`
	Kind  string  `json:"kind"`
	Error string  `json:"error,omitempty"`
}

var report struct {
	sync.Mutex
	Requests  int        `json:"requests"`
	Slowest   float64    `json:"slowest"`
	Incidents []incident `json:"incidents,omitempty"`
	// When each later raft term was first seen.
	Handovers []float64 `json:"handovers,omitempty"`
	// Leases that were lost, and events that watches missed.
	Losses []string `json:"losses,omitempty"`
	term   uint64
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Each handshake reads the files anew, as an application must in order to follow a CA rotation.
func connect() *clientv3.Client {
	file := func(name string) string { return filepath.Join(*files, name) }
	config := &tls.Config{
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			both := must(os.ReadFile(file("both.pem")))
			pair, err := tls.X509KeyPair(both, both)
			return &pair, err
		},
		// VerifyConnection makes the same check, with the roots of the moment.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			roots, chain := x509.NewCertPool(), x509.NewCertPool()
			roots.AppendCertsFromPEM(must(os.ReadFile(file("ca.crt"))))
			for _, certificate := range state.PeerCertificates[1:] {
				chain.AddCert(certificate)
			}
			options := x509.VerifyOptions{DNSName: state.ServerName, Roots: roots, Intermediates: chain}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		},
	}
	settings := clientv3.Config{Endpoints: []string{*endpoint}, Logger: zap.NewNop()}
	if *files != "" {
		settings.TLS = config
	}
	if *password != "" {
		settings.Username, settings.Password = "root", *password
	}
	return must(clientv3.New(settings))
}

// request makes one request, and returns the revision in its answer, or 0 if it failed.
func request(client *clientv3.Client, kind, key string) int64 {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	operation := map[string]clientv3.Op{
		"put": clientv3.OpPut(key, value),
		"get": clientv3.OpGet(key),
		"txn": clientv3.OpTxn(
			[]clientv3.Cmp{clientv3.Compare(clientv3.Version(key), ">", 0)},
			[]clientv3.Op{clientv3.OpPut(key, "then")},
			[]clientv3.Op{clientv3.OpPut(key, "else")}),
	}[kind]
	start := time.Now()
	answer, err := client.Do(ctx, operation)
	event := incident{At: start.Sub(began).Seconds(), Took: time.Since(start).Seconds(), Kind: kind}

	var header *etcdserverpb.ResponseHeader
	switch {
	case err != nil:
		event.Error = err.Error()
	case answer.Put() != nil:
		header = answer.Put().Header
	case answer.Get() != nil:
		header = answer.Get().Header
	default:
		header = answer.Txn().Header
	}
	report.Lock()
	defer report.Unlock()
	report.Requests++
	report.Slowest = max(report.Slowest, event.Took)
	if err != nil || event.Took > slow.Seconds() {
		report.Incidents = append(report.Incidents, event)
	}
	if term := header.GetRaftTerm(); term > report.term {
		if report.term != 0 {
			report.Handovers = append(report.Handovers, time.Since(began).Seconds())
		}
		report.term = term
	}
	return header.GetRevision()
}

func lose(format string, arguments ...any) {
	report.Lock()
	defer report.Unlock()
	report.Losses = append(report.Losses, fmt.Sprintf(format, arguments...))
}

// application keeps one connection, with a lease and a watch of the key that it writes.
func application(key string, ready *sync.WaitGroup) {
	client := connect()
	defer client.Close()
	setup, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	lease := must(client.Grant(setup, 10))
	renewals := must(client.KeepAlive(context.Background(), lease.ID))
	go func() {
		for range renewals {
		}
		if !stopping.Load() {
			lose("%s: the lease was lost", key)
		}
	}()
	first := must(client.Put(setup, key, "")).Header.Revision
	watch := client.Watch(context.Background(), key, clientv3.WithRev(first))
	ready.Done()

	written := []int64{first}
	for turn := 0; !stopping.Load(); turn++ {
		kind := []string{"put", "get", "txn"}[turn%3]
		if revision := request(client, kind, key); revision != 0 && kind != "get" {
			written = append(written, revision)
		}
		time.Sleep(*pause)
	}

	// The client has queued the events meanwhile.
	var seen []int64
	for late := time.After(deadline); len(seen) == 0 || seen[len(seen)-1] < written[len(written)-1]; {
		select {
		case batch, isOpen := <-watch:
			if !isOpen || batch.Err() != nil {
				lose("%s: the watch ended: %v", key, batch.Err())
				return
			}
			for _, event := range batch.Events {
				if len(seen) > 0 && event.Kv.ModRevision <= seen[len(seen)-1] {
					lose("%s: the watch went back to %d", key, event.Kv.ModRevision)
				}
				seen = append(seen, event.Kv.ModRevision)
			}
		case <-late:
			lose("%s: the watch is silent", key)
			return
		}
	}
	for _, revision := range written {
		if _, found := slices.BinarySearch(seen, revision); !found {
			lose("%s: the watch missed %d", key, revision)
		}
	}
}

// visitor connects anew for each request, as a script does.
func visitor(key string) {
	for ; !stopping.Load(); time.Sleep(500 * time.Millisecond) {
		client := connect()
		request(client, "put", key)
		client.Close()
	}
}

// bursts answers each line with how many requests the workers have completed.
func bursts() {
	client := connect()
	for {
		var kind string
		var workers int
		if _, err := fmt.Scan(&kind, &workers); err != nil {
			return
		}
		var done atomic.Int64
		var all sync.WaitGroup
		end := time.Now().Add(*burst)
		for worker := range workers {
			all.Go(func() {
				for request(client, kind, fmt.Sprint("burst/", worker)) != 0 && time.Now().Before(end) {
					done.Add(1)
				}
			})
		}
		all.Wait()
		fmt.Println(done.Load())
	}
}

func main() {
	flag.Parse()
	if *burst > 0 {
		fmt.Println("ready")
		bursts()
	} else {
		var ready, all sync.WaitGroup
		ready.Add(*clients)
		for number := range *clients {
			all.Go(func() { application(fmt.Sprint("load/", number), &ready) })
		}
		// A login that fails would end the program.
		if *password == "" {
			all.Go(func() { visitor("load/visitor") })
		}
		ready.Wait()
		fmt.Println("ready")
		must(io.Copy(io.Discard, os.Stdin))
		stopping.Store(true)
		all.Wait()
	}
	fmt.Println(string(must(json.Marshal(&report))))
}
