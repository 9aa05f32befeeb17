package devcluster

import (
	"bufio"
	"cmp"
	"io"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// killDelay is longer than a node gives itself to stop.
	killDelay = 30 * time.Second
	// maxLineSize is where a line of a log is broken.
	maxLineSize = 64 << 10

	// These are what geminga server prints.
	readyLine   = "geminga is ready."
	errorPrefix = "geminga: "
)

// process is one run of geminga server.
type process struct {
	name string
	cmd  *exec.Cmd

	ready chan struct{}
	// says holds the start-up message by first words, and may be read once ready.
	says map[string]string

	exited chan struct{}
	// err and lastWords may be read once it has exited.
	err       error
	lastWords string
}

func (c *cluster) launch(name string, args []string) (*process, error) {
	p := &process{
		name: name, cmd: exec.Command(c.opts.Binary, args...), says: map[string]string{},
		ready: make(chan struct{}), exited: make(chan struct{}),
	}
	p.cmd.Env, p.cmd.SysProcAttr = c.opts.Environment, childAttributes()
	stdout, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	stderr, err := p.cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	started := make(chan error)
	go func() {
		// Linux kills the child when the thread that started it ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		if started <- err; err != nil {
			return
		}
		var reading sync.WaitGroup
		reading.Go(func() { eachLine(stdout, p.readStartMessage) })
		eachLine(stderr, func(line string) {
			if words, fatal := strings.CutPrefix(line, errorPrefix); fatal {
				p.lastWords = words
			} else {
				c.note(name, line)
			}
		})
		reading.Wait()
		p.err = p.cmd.Wait()
		close(p.exited)
		c.exits <- p
	}()
	return p, <-started
}

func eachLine(r io.Reader, take func(string)) {
	for lines := bufio.NewReaderSize(r, maxLineSize); ; {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		take(string(line))
	}
}

func (p *process) readStartMessage(line string) {
	switch words := strings.Fields(line); {
	case p.wasReady():
	case line == readyLine:
		close(p.ready)
	case len(words) == 2:
		p.says[words[0]] = words[1]
	}
}

func (p *process) wasReady() bool  { return isClosed(p.ready) }
func (p *process) hasExited() bool { return isClosed(p.exited) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// terminate makes sure that the process exits. A signal fails only if it has.
func (p *process) terminate() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	_ = p.cmd.Process.Signal(syscall.SIGCONT) // Its user may have frozen it.
	go func() {
		select {
		case <-p.exited:
		case <-time.After(killDelay):
			_ = p.cmd.Process.Kill()
		}
	}()
}

func (p *process) outcome() string {
	if p.err == nil {
		return "it was told to stop"
	}
	return cmp.Or(p.lastWords, p.err.Error())
}

var plainWord = regexp.MustCompile(`^[-\w=:/.,]+$`)

// commandLine is for a shell. It keeps etcd's port, at which the others look.
func (p *process) commandLine() string {
	words := slices.Clone(p.cmd.Args)
	if i := slices.Index(words, anyMetaPort); i >= 0 {
		url := p.says["Meta"]
		words[i] = "--meta-port=" + url[strings.LastIndex(url, ":")+1:]
	}
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
