package cli

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/amount"
	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/name"
)

// A chore is long work that the owner of each of a topic's logs does on request.
type chore struct{ route, title string }

var (
	compaction = chore{"compaction", "Compacting"}
	offloading = chore{"offload", "Offloading"}
)

// choreStatus is that of the last request since the log was loaded.
type choreStatus struct {
	Topic     string `json:"topic"`
	Status    string `json:"status"`
	LastError string `json:"lastError"`
}

func (c chore) path(log name.Topic) string { return topicPath(log) + "/" + c.route }

// start leaves a compaction that is running to do the job. An offload that is may stop sooner than this one would.
func (c chore) start(a *action, log name.Topic, body any) error {
	err := a.send(http.MethodPut, c.path(log), body)
	if c == compaction && httpStatus(err) == http.StatusConflict {
		notef(a.cmd, "A compaction was running already, and may leave out the newest messages.")
		return nil
	}
	return err
}

// await asks one log at a time, so that the load of polling does not grow with the
// partitions. left describes the work from a log on.
func (c chore) await(a *action, t name.Topic, logs []name.Topic, left func(from int) stage) error {
	shown := newTerminalProgress(a.cmd.ErrOrStderr(), c.title+" "+termtext.Printable(t.Local))
	finished := 0
	return watch(a.cmd.Context(), shown, fmt.Sprintf("see geminga topics %s-status", c.route), func() (stage, error) {
		for ; finished < len(logs); finished++ {
			var now choreStatus
			switch err := a.get(c.path(logs[finished]), &now); {
			case err != nil:
				return stage{}, err
			case now.Status == "RUNNING":
				return left(finished), nil
			case now.Status == "NOT_RUN":
				return stage{}, fmt.Errorf("%s was unloaded or moved before its %s was seen to end; run this again", termtext.Printable(logs[finished].String()), c.route)
			case now.Status != "SUCCESS":
				return stage{}, errors.New(termtext.Printable(fmt.Sprintf("the %s of %s failed: %s", c.route, logs[finished], now.LastError)))
			}
		}
		return stage{done: true}, nil
	})
}

func newChoreStatusCommand(c chore) *cobra.Command {
	return newAction(&cobra.Command{
		Use: c.route + "-status TOPIC", Short: "Say how the last " + c.route + " of each partition went",
		Example: examples("geminga topics " + c.route + "-status orders"),
	}, onTopic(func(a *action, t name.Topic) error {
		logs, err := a.logsOf(t)
		if err != nil {
			return err
		}
		all, rows := make([]choreStatus, len(logs)), table{{"TOPIC", "STATUS", "ERROR"}}
		for i, log := range logs {
			if err := a.get(c.path(log), &all[i]); err != nil {
				return err
			}
			all[i].Topic = log.String()
			rows = append(rows, []string{all[i].Topic, all[i].Status, all[i].LastError})
		}
		return a.show(all, rows)
	}))
}

const choreHelp = "\n\nThe cluster does the work, and this command watches. It is safe to interrupt."

func newCompactCommand() *cobra.Command {
	var detach bool
	cmd := newAction(&cobra.Command{
		Use: "compact TOPIC", Short: "Compact a topic to the last message of each key", Long: "Compact a topic to the last message of each key." + choreHelp,
		Example: examples("geminga topics compact prices"),
	}, onTopic(func(a *action, t name.Topic) error {
		logs, err := a.logsOf(t)
		if err == nil {
			err = compaction.start(a, t, nil)
		}
		if err != nil {
			return err
		}
		result := fields{"topic": t.String(), "finished": !detach}
		if detach {
			return a.report(result, "Started the compaction of %s.", t)
		}
		err = compaction.await(a, t, logs, func(from int) stage {
			return stage{remaining: int64(len(logs) - from), status: count(len(logs)-from, "partition") + " left"}
		})
		if err != nil {
			return err
		}
		return a.report(result, "Compacted %s.", t)
	}))
	cmd.Flags().BoolVar(&detach, "no-wait", false, "only start it")
	return cmd
}

// An offloadPlan is the closed ledgers of a log that lie below a limit, and have no object yet.
type offloadPlan struct {
	limit, bytes int64
	ledgers      int
}

// planOffload leaves out the ledgers that lie wholly within the last keep bytes, and any from below on.
func (a *action) planOffload(log name.Topic, keep, below int64) (plan offloadPlan, _ error) {
	var internals struct {
		State   string
		Ledgers []struct {
			LedgerID, Entries, Size int64
			Offloaded               bool
		}
	}
	err := a.get(topicPath(log)+"/internalStats", &internals)
	for i, ledger := range slices.Backward(internals.Ledgers) {
		open := i == len(internals.Ledgers)-1 && internals.State == "LedgerOpened"
		if keep -= ledger.Size; keep >= 0 || open || ledger.LedgerID >= below {
			continue
		}
		if plan.limit = max(plan.limit, ledger.LedgerID+1); !ledger.Offloaded && ledger.Entries > 0 {
			plan.ledgers, plan.bytes = plan.ledgers+1, plan.bytes+ledger.Size
		}
	}
	return plan, err
}

func sumPlans(plans ...offloadPlan) (sum offloadPlan) {
	for _, plan := range plans {
		sum.ledgers, sum.bytes = sum.ledgers+plan.ledgers, sum.bytes+plan.bytes
	}
	return sum
}

func newOffloadCommand() *cobra.Command {
	var threshold string
	var detach bool
	cmd := newAction(&cobra.Command{
		Use: "offload TOPIC", Short: "Copy a topic's closed ledgers to tiered storage",
		Long:    "Copy a topic's closed ledgers to tiered storage. Bookies give up theirs after the deletion lag." + choreHelp,
		Example: examples("geminga topics offload orders", "geminga topics offload orders --size-threshold 10G"),
	}, onTopic(func(a *action, t name.Topic) error {
		keep, err := amount.Bytes.Parse(threshold)
		if err != nil {
			return usageErrorf("--size-threshold: %w", err)
		}
		return offloadTopic(a, t, keep, detach)
	}))
	cmd.Flags().StringVarP(&threshold, "size-threshold", "s", "0", "leave the ledgers within this `SIZE` of each partition's end")
	cmd.Flags().BoolVar(&detach, "no-wait", false, "only start it")
	return cmd
}

func offloadTopic(a *action, t name.Topic, keep int64, detach bool) error {
	logs, err := a.logsOf(t)
	if err != nil {
		return err
	}
	plans := make([]offloadPlan, len(logs))
	for i, log := range logs {
		if plans[i], err = a.planOffload(log, keep, math.MaxInt64); err != nil {
			return err
		}
		if err := offloading.start(a, log, entryPosition{Ledger: plans[i].limit, BatchIndex: -1}); err != nil {
			return err
		}
	}
	sum := sumPlans(plans...)
	result := fields{"topic": t.String(), "ledgers": sum.ledgers, "bytes": sum.bytes, "finished": !detach}
	if detach {
		return a.report(result, "Started to offload %s of %s, %s.", countLedgers(sum.ledgers), t, byteSize(sum.bytes))
	}
	err = offloading.await(a, t, logs, func(from int) stage {
		if now, err := a.planOffload(logs[from], 0, plans[from].limit); err == nil { // Otherwise the last figure stands.
			plans[from] = now
		}
		left := sumPlans(plans[from:]...)
		return stage{remaining: left.bytes, status: countLedgers(left.ledgers) + " and " + byteSize(left.bytes) + " left"}
	})
	if err != nil {
		return err
	}
	if sum.ledgers == 0 {
		return a.report(result, "%s has no closed ledger to offload. geminga topics unload closes the open one.", t)
	}
	return a.report(result, "Offloaded %s of %s, %s.", countLedgers(sum.ledgers), t, byteSize(sum.bytes))
}
