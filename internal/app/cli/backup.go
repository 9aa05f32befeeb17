package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"geminga/internal/app/archive"
	"geminga/internal/app/cli/termtext"
	"geminga/internal/storage/objstore"
)

const (
	// maxBackupParallel is as many ledgers as a broker moves at once.
	maxBackupParallel = 16
	// backupLineInterval spaces the lines of progress that go to a log.
	backupLineInterval = 10 * time.Second

	backupURLHelp = "URL is s3://BUCKET/PREFIX or file:///DIR, as this machine sees it. " +
		"S3 credentials come from the usual AWS variables, files and roles."
)

func newBackupCommand() *cobra.Command {
	return newGroupCommand("backup", "Copy a live cluster to an object store, and restore it from there",
		newBackupCreateCommand(), newBackupListCommand(), newBackupVerifyCommand(), newBackupRestoreCommand(), newBackupDeleteCommand())
}

// backupFlags are those of every backup command, and the warnings of its run.
type backupFlags struct {
	store    objstore.Options
	asJSON   bool
	parallel int

	warnings chan string
	warned   []string
}

func (f *backupFlags) add(cmd *cobra.Command) {
	f.parallel = archive.DefaultParallel
	cmd.Flags().StringVar(&f.store.Endpoint, "s3-endpoint", "", "`URL` of an S3 service other than Amazon's ($AWS_ENDPOINT_URL)")
	cmd.Flags().StringVar(&f.store.Region, "s3-region", "", "the bucket's `REGION` ($AWS_REGION)")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print the result as JSON")
}

func (f *backupFlags) addParallel(cmd *cobra.Command) {
	cmd.Flags().IntVar(&f.parallel, "parallel", archive.DefaultParallel, fmt.Sprintf("work on `N` ledgers at once, up to %d", maxBackupParallel))
}

// open returns the archive at a URL. It asks the store once, so that a wrong address
// fails at once and is not taken for an outage. Only a new backup needs no store yet.
func (f *backupFlags) open(ctx context.Context, url string, creating bool) (_ *archive.Archive, done func(), _ error) {
	if f.parallel < 1 || f.parallel > maxBackupParallel {
		return nil, nil, fmt.Errorf("--parallel must be from 1 to %d", maxBackupParallel)
	}
	store, err := objstore.Open(url, f.store)
	if err != nil {
		return nil, nil, err
	}
	if creating {
		err = store.Prepare(ctx)
	} else {
		_, _, err = store.List(ctx, "backups/", "")
	}
	switch {
	case errors.Is(err, objstore.ErrThrottled):
	case !creating && errors.Is(err, objstore.ErrNoStore) && strings.HasPrefix(store.URL(), "file:"):
		return nil, nil, fmt.Errorf("there is no backup at %s; give the URL that geminga backup create was given: %w", store.URL(), err)
	case err != nil:
		store.Close()
		return nil, nil, err
	}
	f.warnings, f.warned = make(chan string), []string{}
	return archive.New(store, archive.Options{
		Parallel: f.parallel, Process: thisProcess(), Ended: processEnded, Warn: func(text string) { f.warnings <- text },
	}), store.Close, nil
}

func thisProcess() archive.Process {
	host, _ := os.Hostname() // With none, no other run takes this one for ended.
	// Containers may share a host's name and not its processes.
	if namespace, err := os.Readlink("/proc/self/ns/pid"); err == nil && host != "" {
		host += " " + namespace
	}
	return archive.Process{Host: host, PID: os.Getpid()}
}

// processEnded knows only of this machine's processes.
func processEnded(p archive.Process) bool {
	if p.Host == "" || p.Host != thisProcess().Host || p.PID <= 0 {
		return false
	}
	process, err := os.FindProcess(p.PID)
	if err != nil {
		return false
	}
	defer func() { _ = process.Release() }()
	return errors.Is(process.Signal(syscall.Signal(0)), os.ErrProcessDone)
}

// follow shows an archive's progress and warnings while work runs. resume says what to
// do after an interruption.
func (f *backupFlags) follow(cmd *cobra.Command, a *archive.Archive, title, resume string, work func(context.Context) error) error {
	shown := newProgress(cmd.ErrOrStderr(), title)
	warnings := cmd.ErrOrStderr()
	bar, live := shown.(*progressBar)
	if live {
		warnings = bar.display // It writes them above the bar.
	}
	result := make(chan error, 1)
	go func() { result <- work(cmd.Context()) }()
	poll := time.NewTicker(watchInterval)
	defer poll.Stop()
	var last archive.Progress
	var lastShown time.Time
	for {
		select {
		case text := <-f.warnings:
			f.warned = append(f.warned, text)
			_, _ = fmt.Fprintf(warnings, "Warning: %s\n", termtext.Printable(text)) // The work goes on unseen.
		case <-poll.C:
			now := a.Progress()
			if live || now.Stage != last.Stage || now.Trouble != nil && last.Trouble == nil || time.Since(lastShown) >= backupLineInterval {
				if live {
					bar.total = now.Total
				}
				shown.update(now.Total-now.Done, describeBackupProgress(now))
				last, lastShown = now, time.Now()
			}
		case err := <-result:
			if shown.end(err == nil); err == nil {
				return nil
			} else if cmd.Context().Err() != nil {
				return errors.New("interrupted; " + resume)
			}
			return errors.New(termtext.Printable(oneLine(err.Error()))) // It may quote names from a backup.
		}
	}
}

func describeBackupProgress(p archive.Progress) string {
	status := p.Stage
	if p.Total > 0 {
		status += fmt.Sprintf(", %s of %s", byteSize(p.Done), byteSize(p.Total))
	}
	if p.Trouble != nil {
		status += "; still trying: " + termtext.Printable(oneLine(p.Trouble.Error()))
	}
	return status
}

func describeContents(c archive.Contents) string {
	return fmt.Sprintf("%s, %s, %s in %s", count(c.Topics, "topic"), count(c.Partitions, "partition"), byteSize(c.Bytes), countLedgers(c.Ledgers))
}
