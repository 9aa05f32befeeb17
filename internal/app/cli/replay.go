package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/app/replay"
	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/agent"
)

type replayFlags struct {
	client     adminClient
	options    replay.Options
	to         string
	namespaces []string
	asJSON     bool
}

func newReplayCommand() *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay TOPIC",
		Short: "Send a dead-letter topic's messages back to where they came from",
		Long: `Send each message of a dead-letter or retry topic to the topic in its REAL_TOPIC property,
with its key, ordering key, properties, event time and schema. Its count of retries starts anew.

Every subscription of that topic gets the message again, not only the one that gave it up.

It stops at the end that the topic had at the start. A message is acknowledged once its copy
is stored, so an interruption loses nothing, and the next run goes on from there.`,
		Example: `  geminga replay orders-billing-DLQ --dry-run
  geminga replay orders-billing-DLQ --limit 10
  geminga replay orders-billing-DLQ --to orders-billing-RETRY   # only for subscription billing`,
		Args: needsOne("dead-letter topic"),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	f.client.addBrokerFlag(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&f.options.Subscription, "subscription", "s", replay.OwnSubscription,
		"take the backlog of this existing `SUBSCRIPTION`; only the default is created, at the earliest message")
	flags.StringVar(&f.to, "to", "", "send every message to this `TOPIC` instead")
	flags.StringArrayVar(&f.namespaces, "allow-namespace", nil, "let messages go back to this other `NAMESPACE` too; may be repeated")
	flags.Int64VarP(&f.options.Limit, "limit", "n", 0, "replay at most `N` messages (default: all)")
	flags.BoolVar(&f.options.DryRun, "dry-run", false, "say what would go where, and change nothing")
	flags.DurationVar(&f.options.Timeout, "timeout", 30*time.Second, "longest wait for a message or a receipt")
	flags.BoolVar(&f.asJSON, "json", false, "print the result as JSON")
	cmd.MarkFlagsMutuallyExclusive("to", "allow-namespace")
	return cmd
}

func (f *replayFlags) parse(cmd *cobra.Command, source string) (o replay.Options, err error) {
	o = f.options
	switch o.Source, err = name.ParseTopic(source); {
	case err != nil:
		return o, err
	case o.Source.Domain != name.Persistent:
		return o, fmt.Errorf("%s is not persistent, so it holds nothing to replay", o.Source)
	case o.Limit <= 0 && cmd.Flags().Changed("limit"), o.Timeout <= 0:
		return o, errors.New("--limit and --timeout must be above zero")
	}
	if cmd.Flags().Changed("to") {
		if o.To, err = name.ParseTopic(f.to); err == nil {
			err = replay.CheckDestination(o.Source, o.To)
		}
		if err != nil {
			return o, fmt.Errorf("--to: %w", err)
		}
	}
	for _, text := range f.namespaces {
		namespace, err := name.ParseNamespace(text)
		if err != nil {
			return o, fmt.Errorf("--allow-namespace: %w", err)
		}
		o.Namespaces = append(o.Namespaces, namespace)
	}
	return o, name.ValidateSubscription(o.Subscription)
}

// classifiedError is also the sentinel that a caller looks for, and reads as before.
type classifiedError struct {
	error
	class error
}

func (e classifiedError) Unwrap() []error { return []error{e.error, e.class} }

func (f *replayFlags) get(ctx context.Context, path string, result any) error {
	err := f.client.call(ctx, http.MethodGet, path, nil, result)
	switch httpStatus(err) {
	case http.StatusNotFound:
		return classifiedError{err, replay.ErrNotFound}
	case http.StatusUnauthorized, http.StatusForbidden:
		return classifiedError{err, replay.ErrDenied}
	}
	return err
}

func (f *replayFlags) run(cmd *cobra.Command, source string) error {
	options, err := f.parse(cmd, source)
	if err != nil {
		return withExit(exitUsage, err)
	}
	ctx := cmd.Context()
	credentials, err := f.client.credentials.load(f.client.url)
	if err != nil {
		return err
	}
	shown := newTerminalProgress(cmd.ErrOrStderr(), "Replaying")
	var lastShown time.Time
	options.Progress = func(remaining int64, soFar *replay.Result) {
		if time.Since(lastShown) >= watchInterval {
			lastShown = time.Now()
			shown.update(remaining, countMessages(soFar.Replayed))
		}
	}
	result, err := replay.Run(ctx, replay.Cluster{Get: f.get, Credentials: credentials}, options)
	shown.end(err == nil)
	if err == nil || result.Replayed+result.Left > 0 {
		err = errors.Join(err, f.print(cmd, result))
	}
	if err == nil && result.Left > 0 {
		err = fmt.Errorf("%s cannot be replayed, and subscription %q keeps what is left", countMessages(result.Left), options.Subscription)
	}
	return explainReplayFailure(ctx, err)
}

func explainReplayFailure(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errors.New("interrupted, and nothing is lost; run this again to go on")
	case errors.Is(err, replay.ErrUnreachable):
		return withExit(exitUnreachable, err)
	case errors.Is(err, replay.ErrNotFound) && httpStatus(err) == 0:
		return withExit(exitNotFound, err)
	}
	if refusal, ok := errors.AsType[*agent.Refusal](err); ok {
		return withExit(cmp.Or(refusalExits[refusal.Code], exitFailed), err)
	}
	return err
}

var refusalExits = map[pb.ServerError]int{
	pb.ServerError_TopicNotFound:        exitNotFound,
	pb.ServerError_ConsumerBusy:         exitConflict,
	pb.ServerError_IncompatibleSchema:   exitConflict,
	pb.ServerError_TopicTerminatedError: exitConflict,
	pb.ServerError_AuthenticationError:  exitRefused,
	pb.ServerError_AuthorizationError:   exitRefused,
}

func (f *replayFlags) print(cmd *cobra.Command, result replay.Result) error {
	verb, gets := "Replayed", "gets"
	if result.DryRun {
		verb, gets = "Would replay", "would get"
	}
	if result.Replayed > 0 {
		defer notef(cmd, "Every subscription of a destination %s these messages, also one that has had them before.", gets)
	}
	if f.asJSON {
		return termtext.WriteJSON(cmd.OutOrStdout(), result)
	}
	var err error
	if result.Replayed+result.Left == 0 {
		err = printLine(cmd, "There is nothing to replay: subscription %q has no backlog.", f.options.Subscription)
	}
	for _, topic := range slices.Sorted(maps.Keys(result.Topics)) {
		err = errors.Join(err, printLine(cmd, "%s %s to %s.", verb, countMessages(result.Topics[topic]), termtext.Printable(topic)))
	}
	for _, reason := range result.Reasons {
		err = errors.Join(err, printLine(cmd, "Left %s, the first %s: %s.", countMessages(reason.Messages), reason.FirstID, termtext.Printable(reason.Text)))
	}
	return err
}
