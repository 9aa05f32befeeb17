package ops

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"geminga/internal/cluster/backup"
)

const (
	// These bound a broker's streams for backups, and leave most of maxRequests to others.
	// A walk has a catalog open while it asks for points, so they share no slots.
	maxBackupCatalogs = 4
	maxBackupAnswers  = 8
	maxBackupRuns     = 16
	// backupSlotWait is how long a request waits for its turn.
	backupSlotWait = time.Second
	// backupStall is how long a backup may take nothing of an answer, as when its store throttles it.
	backupStall = backup.PinLifetime
	// backupFlushEvery lets a client see that a slow answer is alive.
	backupFlushEvery = time.Second
)

// backupStream writes the answer to a request, and returns what its last line should say.
type backupStream func(out *backupWriter, source backup.Reader, r *http.Request) error

func (s *Server) backupRoutes() []route {
	catalogs, answers, runs := make(chan struct{}, maxBackupCatalogs), make(chan struct{}, maxBackupAnswers), make(chan struct{}, maxBackupRuns)
	asking := func(path string, slots chan struct{}, stream backupStream, summary string, body, line any) route {
		r := on("POST", "backup/"+path, s.streamBackup(slots, stream), summary+"; answers with lines of JSON", line)
		r.Body, r.unaudited = body, true
		return r
	}
	begin := on("PUT", "backup/sessions/{name}", s.asBackupSource(beginBackup), "Begin a backup", backup.Cluster{})
	begin.Body = backup.Scope{}
	renew := on("POST", "backup/sessions/{name}/renew", s.asBackupSource(func(ctx context.Context, source backup.Reader, r *http.Request) (any, error) {
		return nil, source.Renew(ctx, r.PathValue("name"))
	}), "Keep a backup's ledgers pinned", nil)
	renew.unaudited = true
	run := on("GET", "backup/sessions/{name}/ledgers/{ledger}", s.streamBackup(runs, streamBackupRun), "Download entries of a pinned ledger, as an object in frames", nil)
	run.Query = []string{"first", "last"}
	return []route{
		begin, renew, run,
		on("DELETE", "backup/sessions/{name}", s.asBackupSource(func(ctx context.Context, source backup.Reader, r *http.Request) (any, error) {
			return nil, source.End(ctx, r.PathValue("name"))
		}), "End a backup, and release its ledgers", nil),
		asking("catalog", catalogs, backupLines(func(source backup.Reader, r *http.Request, scope backup.Scope, visit func(backup.Item) error) error {
			return source.Catalog(r.Context(), scope, visit)
		}), "Get the catalog for a backup", backup.Scope{}, backup.Line[backup.Item]{}),
		asking("sessions/{name}/points", answers, backupLines(func(source backup.Reader, r *http.Request, partitions []backup.Partition, visit func(backup.Point) error) error {
			return source.Points(r.Context(), r.PathValue("name"), partitions, visit)
		}), "Get a consistent point of each partition, and pin its ledgers", []backup.Partition{}, backup.Line[backup.Point]{}),
		asking("schemas", answers, backupLines(func(source backup.Reader, r *http.Request, topics []string, visit func(backup.Schemas) error) error {
			return source.Schemas(r.Context(), topics, visit)
		}), "Get topics' schemas for a backup", []string{}, backup.Line[backup.Schemas]{}),
	}
}

func beginBackup(ctx context.Context, source backup.Reader, r *http.Request) (any, error) {
	var scope backup.Scope
	if err := decode(r, &scope); err != nil {
		return nil, err
	}
	return source.Begin(ctx, r.PathValue("name"), scope)
}

func (s *Server) backupSource(r *http.Request) (backup.Reader, error) {
	if err := s.checkMayUseCredentials(r); err != nil {
		return backup.Reader{}, err
	}
	local, err := s.opts.Local()
	if errors.Is(err, ErrNotBroker) {
		err = fail(http.StatusNotImplemented, "%v", err)
	}
	return local.Backup, err
}

func backupFailure(err error) error {
	if _, explained := errors.AsType[*Failure](err); err == nil || explained {
		return err
	}
	return fail(backup.StatusOf(err), "%v", err)
}

func (s *Server) asBackupSource(handle func(context.Context, backup.Reader, *http.Request) (any, error)) http.HandlerFunc {
	return s.answer(func(ctx context.Context, r *http.Request) (result any, _ error) {
		source, err := s.backupSource(r)
		if err == nil {
			result, err = handle(ctx, source, r)
		}
		return result, backupFailure(err)
	})
}

// streamBackup refuses a request if its stream fails before it has written anything.
func (s *Server) streamBackup(slots chan struct{}, stream backupStream) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		source, err := s.backupSource(r)
		if err != nil {
			s.refuse(w, r, backupFailure(err))
			return
		}
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-time.After(backupSlotWait):
			s.refuse(w, r, fail(http.StatusServiceUnavailable, "%d such requests of backups are under way already; try again, or ask another broker", cap(slots)))
			return
		}
		out := &backupWriter{w: w}
		out.extend()
		switch err := stream(out, source, r); {
		case err == nil:
		case !out.begun:
			s.refuse(w, r, backupFailure(err))
		case r.Context().Err() == nil:
			s.opts.Logger.Warn("an answer to a backup was cut short", "path", r.URL.Path, "client", r.RemoteAddr, "error", err)
		}
	}
}

// backupLines returns a stream with a line for each value.
func backupLines[Body, T any](read func(backup.Reader, *http.Request, Body, func(T) error) error) backupStream {
	return func(out *backupWriter, source backup.Reader, r *http.Request) error {
		var body Body
		if err := decode(r, &body); err != nil {
			return err
		}
		out.kind = "application/x-ndjson"
		lines := json.NewEncoder(out)
		err := read(source, r, body, func(value T) error { return lines.Encode(backup.Line[T]{Value: &value}) })
		if err == nil || out.begun {
			_ = lines.Encode(backup.LastLine(err)) // A client that left needs no answer.
		}
		return err
	}
}

func streamBackupRun(out *backupWriter, source backup.Reader, r *http.Request) error {
	var run backup.Run
	var errs [3]error
	run.Ledger, errs[0] = strconv.ParseInt(r.PathValue("ledger"), 10, 64)
	run.First, errs[1] = strconv.ParseInt(r.URL.Query().Get("first"), 10, 64)
	run.Last, errs[2] = strconv.ParseInt(r.URL.Query().Get("last"), 10, 64)
	if errors.Join(errs[:]...) != nil {
		return fail(http.StatusBadRequest, "The ledger, first and last must be whole numbers")
	}
	write, err := source.OpenRun(r.Context(), r.PathValue("name"), run)
	if err != nil {
		return err
	}
	out.kind = "application/octet-stream"
	frames := backup.Framer{W: out}
	if err = write(frames); err == nil || out.begun {
		_ = frames.Finish(err) // A client that left needs no answer.
	}
	return err
}

// backupWriter is an answer that may take any time, so long as its client keeps reading.
type backupWriter struct {
	w       http.ResponseWriter
	kind    string
	begun   bool
	flushed time.Time
}

func (b *backupWriter) extend() {
	_ = http.NewResponseController(b.w).SetWriteDeadline(time.Now().Add(backupStall)) // Or the server's own holds.
}

func (b *backupWriter) Write(p []byte) (int, error) {
	if !b.begun {
		b.begun = true
		b.w.Header().Set("X-Content-Type-Options", "nosniff")
		b.w.Header().Set("Content-Type", b.kind)
	}
	n, err := b.w.Write(p)
	if time.Since(b.flushed) >= backupFlushEvery {
		b.flushed = time.Now()
		_ = http.NewResponseController(b.w).Flush() // The next write fails too.
		b.extend()
	}
	return n, err
}
