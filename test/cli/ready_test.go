package cli

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"geminga/test/harness"
)

func TestReadySaysWhyNot(t *testing.T) {
	t.Parallel()
	launch(t, "", "ready", "--admin-url", shared.Get(t).HTTPURL).succeeds().prints("geminga is ready.\n")

	var calls atomic.Int32
	starting := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/readyz":
			http.Error(w, "<html>another program</html>", http.StatusOK)
		case calls.Add(1) <= 3:
			http.Error(w, "waiting for the metadata store", http.StatusServiceUnavailable)
		default:
			http.Error(w, "ok", http.StatusOK)
		}
	}))
	defer starting.Close()
	launch(t, "", "ready", "--admin-url", starting.URL).exits(7, "is not ready: waiting for the metadata store")
	launch(t, "", "ready", "--admin-url", starting.URL, "--wait", "1h").succeeds()
	launch(t, "", "ready", "--admin-url", starting.URL+"/other", "--wait", "1h").exits(6, "not as a node does")
	launch(t, "", "ready", "--admin-url", starting.URL, "--wait", "-1s").exits(2, "must not be negative")

	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangsUp.Close()
	launch(t, "", "ready", "--admin-url", hangsUp.URL, "--wait", "200ms").exits(6, "does not answer")
}

// A cluster's node must not wait to be ready, or systemctl would hang on the first of three machines.
func TestSystemdIsToldOfTheStart(t *testing.T) {
	noEtcd, _ := deadAddress(t)
	for name, args := range map[string][]string{
		"standalone": {"standalone"},
		"server":     {"server", "--roles", "broker", "--metadata-url", "etcd://" + noEtcd},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, err := os.MkdirTemp("", "") // The test's own may be too long for a socket.
			must(t, err)
			defer func() { must(t, os.RemoveAll(dir)) }()
			socket := filepath.Join(dir, "notify")
			systemd, err := net.ListenPacket("unixgram", socket)
			must(t, err)
			defer func() { must(t, systemd.Close()) }()

			cmd := exec.Command(harness.Binary(t), append(args, "--data-dir", t.TempDir(), "--pulsar-port", "0", "--http-port", "0")...)
			cmd.Env = []string{"NOTIFY_SOCKET=" + socket}
			must(t, cmd.Start())
			defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()

			must(t, systemd.SetDeadline(time.Now().Add(harness.Patience)))
			message := make([]byte, 100)
			size, _, err := systemd.ReadFrom(message)
			if got := string(message[:size]); got != "READY=1" {
				t.Fatalf("got %q and %v, want READY=1", got, err)
			}
		})
	}
}
