package ops

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"time"

	"geminga/internal/cluster/backup"
)

const (
	// maxRestoreBody has room for the catalog of a million topics, or a point with that many segments.
	maxRestoreBody = 512 << 20
	// maxRestoreCalls and maxRestoreUploads leave some of maxRequests to others.
	maxRestoreCalls   = 16
	maxRestoreUploads = 2 * backup.MaxUploads
	// restoreStall is how long a restore may send nothing of a request, as when its store throttles it.
	restoreStall = 5 * time.Minute
	// largeRestoreBody is the size from which bodies are held one at a time.
	largeRestoreBody = 16 << 20
)

type restoreHandler func(context.Context, backup.Target, *http.Request) (any, error)

func (s *Server) restoreRoutes() []route {
	calls, uploads, large := make(chan struct{}, maxRestoreCalls), make(chan struct{}, maxRestoreUploads), make(chan struct{}, 1)
	path := "backup/" + backup.RestoreRoutes
	post := func(name, summary string, body, result any, handle restoreHandler) route {
		r := on("POST", path+"/"+name, s.asRestoreTarget(calls, func(ctx context.Context, target backup.Target, r *http.Request) (any, error) {
			ctx, cancel := context.WithTimeout(ctx, backup.RestoreTimeout)
			defer cancel()
			if r.ContentLength < 0 || r.ContentLength >= largeRestoreBody {
				select {
				case large <- struct{}{}:
					defer func() { <-large }()
				case <-ctx.Done():
					return nil, ctx.Err()
				}
			}
			return handle(ctx, target, r)
		}), summary, result)
		// The transactions that begin and end a restore have its records.
		r.Body, r.unaudited = body, true
		return r
	}
	step := func(name, summary string, result any, handle func(context.Context, backup.Target, backup.RestoreCall) (any, error)) route {
		return post(name, summary, backup.RestoreCall{}, result, func(ctx context.Context, target backup.Target, r *http.Request) (any, error) {
			var call backup.RestoreCall
			if err := decodeRestore(r, &call); err != nil {
				return nil, err
			}
			return handle(ctx, target, call)
		})
	}
	lacks := func(field string) error { return fail(http.StatusBadRequest, "The body must have a %s", field) }
	upload := on("POST", path+"/ledger", s.asRestoreTarget(uploads, restoreLedger),
		"Store a ledger of a backup, given a description behind its size in four bytes, and then its objects", backup.RestoreAnswer{})
	upload.unaudited = true
	return []route{
		upload,
		on("GET", path, s.asRestoreTarget(calls, func(ctx context.Context, target backup.Target, _ *http.Request) (any, error) {
			unfinished, err := target.Restoring(ctx)
			return backup.RestoreAnswer{Backup: unfinished}, err
		}), "Get the backup whose restore is unfinished", backup.RestoreAnswer{}),
		post("begin", "Begin or resume the restore of a backup", backup.Plan{}, backup.Begun{}, func(ctx context.Context, target backup.Target, r *http.Request) (any, error) {
			var plan backup.Plan
			if err := decodeRestore(r, &plan); err != nil {
				return nil, err
			}
			return target.BeginRestore(ctx, plan)
		}),
		step("missing", "Get what a restore has yet to bring of a partition", backup.Missing{}, func(ctx context.Context, target backup.Target, call backup.RestoreCall) (any, error) {
			if call.Point == nil {
				return nil, lacks("point")
			}
			return target.Missing(ctx, call.Backup, *call.Point)
		}),
		step("point", "Restore a partition whose ledgers have come", backup.RestoreAnswer{}, func(ctx context.Context, target backup.Target, call backup.RestoreCall) (any, error) {
			if call.Point == nil {
				return nil, lacks("point")
			}
			warnings, err := target.RestorePoint(ctx, call.Backup, *call.Point)
			return backup.RestoreAnswer{Warnings: warnings}, err
		}),
		step("topic", "Restore the schemas of a topic whose partitions have come", backup.RestoreAnswer{}, func(ctx context.Context, target backup.Target, call backup.RestoreCall) (any, error) {
			if call.Topic == nil {
				return nil, lacks("topic")
			}
			return backup.RestoreAnswer{}, target.RestoreTopic(ctx, call.Backup, *call.Topic, call.Indexes)
		}),
		step("finish", "Let clients use what a restore has brought", backup.RestoreAnswer{}, func(ctx context.Context, target backup.Target, call backup.RestoreCall) (any, error) {
			return backup.RestoreAnswer{}, target.FinishRestore(ctx, call.Backup)
		}),
		step("cancel", "Delete what an unfinished restore has brought", backup.RestoreAnswer{}, func(ctx context.Context, target backup.Target, call backup.RestoreCall) (any, error) {
			return backup.RestoreAnswer{}, target.CancelRestore(ctx, call.Backup)
		}),
	}
}

func restoreLedger(ctx context.Context, target backup.Target, r *http.Request) (any, error) {
	if err := requireRestoreType(r, "application/octet-stream"); err != nil {
		return nil, err
	}
	call, err := backup.ReadUploadHead(r.Body)
	if err == nil {
		err = target.RestoreLedger(ctx, call.Backup, *call.Upload, r.Body)
	}
	// A client that is still sending might see a broken connection in place of the answer,
	// and so never learn that there is no use in trying again.
	if err == nil || backup.Final(err) {
		_, _ = io.Copy(io.Discard, r.Body)
	}
	return backup.RestoreAnswer{}, err
}

// requireRestoreType takes only content types that no HTML form can send.
func requireRestoreType(r *http.Request, want string) error {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != want {
		return fail(http.StatusUnsupportedMediaType, "The content type must be %s", want)
	}
	return nil
}

// decodeRestore is decode for a body of up to maxRestoreBody.
func decodeRestore(r *http.Request, v any) error {
	if err := requireRestoreType(r, "application/json"); err != nil {
		return err
	}
	tooLarge := fail(http.StatusRequestEntityTooLarge, "The body is larger than the limit of %d MiB", maxRestoreBody>>20)
	if r.ContentLength > maxRestoreBody {
		return tooLarge
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxRestoreBody+1))
	switch {
	case err != nil:
		return fail(http.StatusServiceUnavailable, "Cannot read the body: %v", err)
	case len(body) > maxRestoreBody:
		return tooLarge
	}
	if err := json.Unmarshal(body, v); err != nil {
		return fail(http.StatusBadRequest, "The body is not the JSON that this route takes: %.200v", err)
	}
	return nil
}

// asRestoreTarget is asBroker for a request that may take long to come, and to answer.
func (s *Server) asRestoreTarget(slots chan struct{}, handle restoreHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		result, err := s.serveRestore(w, r, slots, handle)
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(requestTimeout)) // Or the server's own holds.
		if err != nil {
			s.refuse(w, r, backupFailure(err))
			return
		}
		respond(w, http.StatusOK, result)
	}
}

func (s *Server) serveRestore(w http.ResponseWriter, r *http.Request, slots chan struct{}, handle restoreHandler) (any, error) {
	if err := s.checkMayUseCredentials(r); err != nil {
		return nil, err
	}
	local, err := s.opts.Local()
	if errors.Is(err, ErrNotBroker) || err == nil && local.Restore == nil {
		return nil, fail(http.StatusNotImplemented, "%v", ErrNotBroker)
	} else if err != nil {
		return nil, err
	}
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-time.After(backupSlotWait):
		return nil, fail(http.StatusServiceUnavailable, "%d such requests of a restore are under way already; try again, or ask another broker", cap(slots))
	}
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Time{}) // It is set again for the answer.
	r.Body = restoreBody{r.Body, control}
	return handle(r.Context(), local.Restore, r)
}

// restoreBody may take any time, so long as its client keeps sending.
type restoreBody struct {
	io.ReadCloser
	control *http.ResponseController
}

func (b restoreBody) Read(p []byte) (int, error) {
	_ = b.control.SetReadDeadline(time.Now().Add(restoreStall)) // Or the server's own holds.
	defer func() { _ = b.control.SetReadDeadline(time.Time{}) }()
	return b.ReadCloser.Read(p)
}
