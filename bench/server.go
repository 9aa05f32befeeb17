package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

const (
	startTimeout      = 3 * time.Minute
	readyPollInterval = 5 * time.Millisecond
	logTailBytes      = 4 << 10
)

// A server is a running target.
type server struct {
	launch
	launched time.Time
	process  *process.Process
	logPath  string
	kill     context.CancelFunc
	exited   chan struct{}
}

// startServer returns once the server is ready.
func startServer(ctx context.Context, newLaunch launcher, dir string) (*server, error) {
	l, err := newLaunch(dir)
	if err != nil {
		return nil, err
	}
	s := &server{launch: l, logPath: filepath.Join(dir, "server.log"), exited: make(chan struct{})}
	log, err := os.OpenFile(s.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }() // Only the child writes to it.

	// The data is thrown away, so there is nothing to gain from a clean stop.
	ctx, s.kill = context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, l.argv[0], l.argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	s.launched = time.Now()
	if err := cmd.Start(); err != nil {
		s.kill()
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // It is either killed by us, or explained by its log.
		close(s.exited)
	}()
	if err = s.awaitReady(ctx); err == nil {
		s.process, err = process.NewProcess(int32(cmd.Process.Pid))
	}
	if err != nil {
		s.stop()
		return nil, s.withLog(err)
	}
	return s, nil
}

func (s *server) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := s.ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(readyPollInterval):
		case <-s.exited:
			return errors.New("the server exited before it was ready")
		case <-ctx.Done():
			return fmt.Errorf("the server was not ready: %w", err)
		}
	}
}

func (s *server) stop() {
	s.kill()
	<-s.exited
}

func (s *server) hasExited() bool {
	select {
	case <-s.exited:
		return true
	default:
		return false
	}
}

// writeSettings returns the path of a new file of lines.
func writeSettings(dir, name string, lines []string) (string, error) {
	path := filepath.Join(dir, name)
	return path, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o644)
}

// withLog adds the end of the server's log to an error.
func (s *server) withLog(err error) error {
	log, readErr := os.ReadFile(s.logPath)
	if readErr != nil || len(log) == 0 {
		return err
	}
	return fmt.Errorf("%w\nthe log of %s ends:\n%s", err, cmp.Or(s.name, "the server"), log[max(0, len(log)-logTailBytes):])
}

// cpuTime is the user and system time of all the server's threads so far.
func (s *server) cpuTime() (time.Duration, error) {
	times, err := s.process.Times()
	if err != nil {
		return 0, fmt.Errorf("read the server's CPU time: %w", err)
	}
	return time.Duration((times.User + times.System) * float64(time.Second)), nil
}

func (s *server) residentMB() (float64, error) {
	memory, err := s.process.MemoryInfo()
	if err != nil {
		return 0, fmt.Errorf("read the server's memory use: %w", err)
	}
	return float64(memory.RSS) / 1e6, nil
}

// saveProfile records the server's CPU profile for the next d.
func (s *server) saveProfile(ctx context.Context, path string, d time.Duration) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(httpGet(ctx, fmt.Sprintf("%s?seconds=%d", s.profileURL, d/time.Second), file), file.Close())
}

func answersOK(url string) func(context.Context) error {
	return func(ctx context.Context) error { return httpGet(ctx, url, io.Discard) }
}

func httpGet(ctx context.Context, url string, body io.Writer) error {
	return httpDo(ctx, http.MethodGet, url, "", body)
}

func httpGetJSON[T any](ctx context.Context, url string) (value T, err error) {
	var body bytes.Buffer
	if err = httpGet(ctx, url, &body); err == nil {
		err = json.Unmarshal(body.Bytes(), &value)
	}
	return value, err
}

func httpPut(ctx context.Context, url, document string) error {
	return httpDo(ctx, http.MethodPut, url, document, io.Discard)
}

// httpDo sends a JSON document, which may be empty.
func httpDo(ctx context.Context, method, url, document string, body io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(document))
	if err != nil {
		return err
	}
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusNoContent {
		_, err = io.Copy(body, response.Body)
	} else {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, logTailBytes)) // The status will do without it.
		err = fmt.Errorf("%s answered %s %s", url, response.Status, bytes.TrimSpace(reason))
	}
	return errors.Join(err, response.Body.Close())
}

// freePorts returns n distinct loopback ports that were free a moment ago.
func freePorts(n int) (ports []string, err error) {
	for range n {
		listener, listenErr := net.Listen("tcp", "127.0.0.1:0")
		if listenErr != nil {
			return nil, listenErr
		}
		defer func() { err = errors.Join(err, listener.Close()) }()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

func loopbackInterface() (string, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return "", err
	}
	for _, i := range interfaces {
		if i.Flags&net.FlagLoopback != 0 {
			return i.Name, nil
		}
	}
	return "", errors.New("this machine has no loopback interface")
}
