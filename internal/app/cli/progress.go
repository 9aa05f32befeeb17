package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

const watchInterval = 250 * time.Millisecond

// stage is how far some work of the cluster has come.
type stage struct {
	done      bool
	remaining int64
	status    string
}

// watch returns nil only once the work is done, which scripts rely on. resume
// says what to do after an interruption.
func watch(ctx context.Context, shown progress, resume string, ask func() (stage, error)) (err error) {
	defer func() { shown.end(err == nil) }()
	poll := time.NewTicker(watchInterval)
	defer poll.Stop()
	var last stage
	for {
		now, err := ask()
		_, passing := errors.AsType[passingError](err)
		switch {
		case ctx.Err() != nil:
			return errors.New("interrupted, and the cluster carries on; " + resume)
		case passing:
			shown.update(last.remaining, "still trying: "+err.Error())
		case err != nil || now.done:
			return err
		default:
			last = now
			shown.update(now.remaining, now.status)
		}
		select {
		case <-poll.C:
		case <-ctx.Done():
		}
	}
}

// progress shows how much is left to move, and a status.
type progress interface {
	update(remaining int64, status string)
	end(done bool)
}

func newProgress(w io.Writer, title string) progress {
	if streamIsTerminal(w) {
		return newProgressBar(w, title)
	}
	return &progressLines{w: w, title: title}
}

// newTerminalProgress leaves a log or a pipe alone.
func newTerminalProgress(w io.Writer, title string) progress {
	if !streamIsTerminal(w) {
		w = io.Discard
	}
	return newProgress(w, title)
}

// progressLines writes a line whenever the status changes.
type progressLines struct {
	w             io.Writer
	title, status string
}

func (p *progressLines) update(_ int64, status string) {
	if status != p.status {
		p.status = status
		_, _ = fmt.Fprintf(p.w, "%s: %s\n", p.title, status) // The work goes on unseen.
	}
}

func (*progressLines) end(bool) {}

// progressBar counts from the most that it has seen left.
type progressBar struct {
	display *mpb.Progress
	bar     *mpb.Bar
	total   int64
	status  atomic.Pointer[string] // The display's goroutine reads it.
}

func newProgressBar(w io.Writer, title string) *progressBar {
	p := &progressBar{display: mpb.New(mpb.WithOutput(w), mpb.WithWidth(24))}
	p.status.Store(new(""))
	p.bar = p.display.AddBar(0,
		mpb.PrependDecorators(decor.Name(title+" ")),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return *p.status.Load() })))
	return p
}

func (p *progressBar) update(remaining int64, status string) {
	p.total = max(p.total, remaining)
	p.status.Store(&status)
	p.bar.SetTotal(p.total, false)
	p.bar.SetCurrent(p.total - remaining)
}

func (p *progressBar) end(done bool) {
	if done {
		p.status.Store(new("done"))
		p.bar.SetTotal(max(p.total, 1), true)
	} else {
		p.bar.Abort(false)
	}
	p.display.Wait()
}
