package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"geminga/internal/front/ops"
)

const decommissionPoll = 250 * time.Millisecond

func newDecommissionCommand() *cobra.Command {
	var client adminClient
	var cancel bool
	cmd := &cobra.Command{
		Use:   "decommission NAME",
		Short: "Move all that a bookie holds to the others, so that it can be stopped for good",
		Long: "Move all that a bookie holds to the others, so that it can be stopped for good.\n\n" +
			"The cluster does the work, and this command watches. It is safe to interrupt, and to run again.",
		Args: needsOne("bookie"),
		RunE: func(cmd *cobra.Command, args []string) error {
			d := decommission{client: client, name: printable(args[0]), path: "bookies/" + url.PathEscape(args[0]) + "/decommission"}
			if cancel {
				if err := client.call(cmd.Context(), http.MethodDelete, d.path, nil, nil); err != nil {
					return err
				}
				return printLine(cmd, "Bookie %s stays in the cluster, and takes new ledgers.", d.name)
			}
			if err := client.call(cmd.Context(), http.MethodPut, d.path, nil, nil); err != nil {
				return err
			}
			if err := d.watch(cmd.Context(), newProgress(cmd.ErrOrStderr(), d.name)); err != nil {
				return err
			}
			return printLine(cmd, "Bookie %s is decommissioned. Its node may be stopped.", d.name)
		},
	}
	client.addFlag(cmd)
	cmd.Flags().BoolVar(&cancel, "cancel", false, "keep a bookie whose decommissioning has not finished")
	return cmd
}

type decommission struct {
	client     adminClient
	name, path string
}

// watch returns nil only once the bookie may be stopped, which scripts rely on.
func (d decommission) watch(ctx context.Context, shown progress) (err error) {
	defer func() { shown.end(err == nil) }()
	poll := time.NewTicker(decommissionPoll)
	defer poll.Stop()
	var last ops.Decommission
	for {
		var now ops.Decommission
		err := d.client.call(ctx, http.MethodGet, d.path, nil, &now)
		_, passing := errors.AsType[passingError](err)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("interrupted, and the cluster carries on; keep bookie %s running, and run this again to watch it or with --cancel to keep it", d.name)
		case passing:
			shown.update(last.RemainingLedgers, "still trying: "+err.Error())
		case err != nil:
			return err
		case now.Done:
			return nil
		case !now.Started:
			return fmt.Errorf("the decommissioning of bookie %s was cancelled, so it stays in the cluster", d.name)
		default:
			last = now
			shown.update(now.RemainingLedgers, describeDecommission(now))
		}
		select {
		case <-poll.C:
		case <-ctx.Done():
		}
	}
}

func describeDecommission(d ops.Decommission) string {
	left := countLedgers(d.RemainingLedgers) + " left"
	switch {
	case d.RemainingLedgers == 0:
		return "waiting for the auditor to check every ledger"
	case d.WaitingForBookies > 0:
		return left + "; waiting for a spare bookie with room, so start one"
	case d.LostLedgers > 0:
		return left + "; some entries have no copy, see geminga bookies accept-loss"
	}
	return left
}

// progress shows how many ledgers are left to move, and a status.
type progress interface {
	update(remaining int64, status string)
	end(done bool)
}

func newProgress(w io.Writer, name string) progress {
	if streamIsTerminal(w) {
		return newProgressBar(w, name)
	}
	return &progressLines{w: w, name: name}
}

// progressLines writes a line whenever the status changes.
type progressLines struct {
	w            io.Writer
	name, status string
}

func (p *progressLines) update(_ int64, status string) {
	if status != p.status {
		p.status = status
		_, _ = fmt.Fprintf(p.w, "Decommissioning %s: %s\n", p.name, status) // The work goes on unseen.
	}
}

func (*progressLines) end(bool) {}

// progressBar counts from the most ledgers that it has seen left.
type progressBar struct {
	display *mpb.Progress
	bar     *mpb.Bar
	total   int64
	status  atomic.Pointer[string] // The display's goroutine reads it.
}

func newProgressBar(w io.Writer, name string) *progressBar {
	p := &progressBar{display: mpb.New(mpb.WithOutput(w), mpb.WithWidth(24))}
	p.status.Store(new(""))
	p.bar = p.display.AddBar(0,
		mpb.PrependDecorators(decor.Name(name+" ")),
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
