package gemingatest

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"time"
)

const (
	// maxLineSize is where a line of a child's log is broken.
	maxLineSize = 64 << 10
	// childPatience is longer than a child gives itself, so that it can say what it waited for.
	childPatience = patience + 10*time.Second
)

// process is one run of a node, as its parent sees it.
type process struct {
	cmd *exec.Cmd
	// verdict gives one message, when the start has succeeded or failed.
	verdict *os.File
	ready   atomic.Bool
	exited  chan struct{}
}

func launch(o orders, log io.Writer) (*process, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	verdict, childsEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = childsEnd.Close() }()
	p := &process{cmd: exec.Command(executable), verdict: verdict, exited: make(chan struct{})}
	p.cmd.Env, p.cmd.ExtraFiles = append(os.Environ(), childVariable+"="+o.Name), []*os.File{childsEnd}
	lifeline, inErr := p.cmd.StdinPipe() // It stays open until Wait, or until this process dies.
	output, outErr := p.cmd.StderrPipe()
	if err = errors.Join(inErr, outErr); err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, verdict.Close())
	}
	go func() {
		defer close(p.exited)
		_ = json.NewEncoder(lifeline).Encode(o) // It fails only if the child has died, which the verdict shows.
		copyLines(log, output)
		_ = p.cmd.Wait() // ProcessState has the outcome.
	}()
	return p, nil
}

// copyLines keeps the lines of different nodes apart.
func copyLines(to io.Writer, from io.Reader) {
	for lines := bufio.NewReaderSize(from, maxLineSize); ; {
		line, err := lines.ReadSlice('\n')
		if len(line) > 0 {
			_, _ = to.Write(line) // A sharedLog never fails.
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}

// awaitReady is called once. If it fails, the process has ended.
func (p *process) awaitReady() error {
	defer func() { _ = p.verdict.Close() }()
	var v verdict
	err := p.verdict.SetReadDeadline(time.Now().Add(childPatience))
	if err == nil {
		err = json.NewDecoder(p.verdict).Decode(&v)
	}
	if err == nil && v.Failure == "" {
		p.ready.Store(true)
		return nil
	}
	_ = p.kill() // It was never ready, so this reports nothing.
	switch {
	case errors.Is(err, io.EOF):
		return fmt.Errorf("it ended before it was ready (%v)", p.cmd.ProcessState)
	case err != nil:
		return fmt.Errorf("wait for it to be ready: %w", err)
	}
	return errors.New(v.Failure)
}

func (p *process) serving() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.ready.Load()
	}
}

// kill returns an error if the process had been ready, and had ended by itself.
func (p *process) kill() error {
	gone := errors.Is(p.cmd.Process.Kill(), os.ErrProcessDone)
	<-p.exited
	if p.ready.Load() && (gone || p.cmd.ProcessState.Exited()) {
		return fmt.Errorf("%v; the log says why", p.cmd.ProcessState)
	}
	return nil
}
