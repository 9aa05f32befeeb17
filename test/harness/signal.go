package harness

import (
	"syscall"
	"testing"
)

// StopWith is Stop with another signal, such as Ctrl-C's SIGINT.
func (s *Server) StopWith(t testing.TB, signal syscall.Signal) {
	t.Helper()
	if err := s.process.end(signal); err != nil {
		t.Fatal(err)
	}
}

// Stdout returns what the latest run has written to standard output.
func (s *Server) Stdout() string { return s.process.stdout.String() }
