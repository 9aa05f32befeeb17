package backup

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	// RestoreRoutes starts the paths of a restore, below RoutePrefix.
	RestoreRoutes = "restore"
	// RestoreTimeout bounds a call of a restore that sends no ledger.
	RestoreTimeout = 10 * time.Minute
	// maxUploadHead has room for the sizes of a hundred thousand objects.
	maxUploadHead = 1 << 20
	// maxRestoreAnswer has room for a warning about each of a million topics.
	maxRestoreAnswer = 256 << 20
)

// RestoreCall is the body of a call of a restore that has begun. Each route takes the
// fields that its method of Target does.
type RestoreCall struct {
	Backup  string  `json:"backup"`
	Point   *Point  `json:"point,omitempty"`
	Topic   *Item   `json:"topic,omitempty"`
	Indexes []int   `json:"indexes,omitempty"`
	Upload  *Upload `json:"upload,omitempty"`
}

// RestoreAnswer is the answer to such a call, unless Target has a type for it.
type RestoreAnswer struct {
	Backup   string   `json:"backup,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// ReadUploadHead reads what comes before the objects in the body of RestoreLedger: a
// RestoreCall, behind its size in four bytes.
func ReadUploadHead(body io.Reader) (call RestoreCall, _ error) {
	var size uint32
	if err := binary.Read(body, binary.BigEndian, &size); err != nil {
		return call, fmt.Errorf("%w: the body has no head: %w", ErrInvalid, err)
	}
	head, err := io.ReadAll(io.LimitReader(body, int64(min(size, maxUploadHead))))
	if err != nil {
		return call, err
	}
	if size > maxUploadHead || json.Unmarshal(head, &call) != nil || call.Upload == nil {
		return call, fmt.Errorf("%w: the body does not start with the description of a ledger", ErrInvalid)
	}
	return call, nil
}

var _ Target = (*Client)(nil)

// BeginRestore implements Target.
func (c *Client) BeginRestore(ctx context.Context, plan Plan) (begun Begun, err error) {
	err = c.restoreCall(ctx, beginAttempts, http.MethodPost, "/begin", plan, &begun)
	return begun, err
}

// Missing implements Target.
func (c *Client) Missing(ctx context.Context, backup string, point Point) (missing Missing, err error) {
	err = c.restoreCall(ctx, clientAttempts, http.MethodPost, "/missing", RestoreCall{Backup: backup, Point: &point}, &missing)
	return missing, err
}

// RestoreLedger implements Target. It tries once, since it cannot read the objects again.
func (c *Client) RestoreLedger(ctx context.Context, backup string, upload Upload, objects io.Reader) error {
	head, _ := json.Marshal(RestoreCall{Backup: backup, Upload: &upload}) // It is of our own types.
	head = append(binary.BigEndian.AppendUint32(nil, uint32(len(head))), head...)
	size := int64(len(head))
	for _, n := range upload.Sizes {
		size += n
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(clientSilence, func() { cancel(errSilent) })
	defer silence.Stop()
	body := &uploadBody{Reader: io.MultiReader(bytes.NewReader(head), objects), progress: func() { silence.Reset(clientSilence) }}
	return c.restoreRequest(ctx, http.MethodPost, "/ledger", "application/octet-stream", body, size, &RestoreAnswer{})
}

type uploadBody struct {
	io.Reader
	progress func()
}

func (b *uploadBody) Read(p []byte) (int, error) {
	defer b.progress()
	return b.Reader.Read(p)
}

// RestorePoint implements Target.
func (c *Client) RestorePoint(ctx context.Context, backup string, point Point) ([]string, error) {
	var answer RestoreAnswer
	err := c.restoreCall(ctx, clientAttempts, http.MethodPost, "/point", RestoreCall{Backup: backup, Point: &point}, &answer)
	return answer.Warnings, err
}

// RestoreTopic implements Target.
func (c *Client) RestoreTopic(ctx context.Context, backup string, topic Item, indexes []int) error {
	return c.restoreCall(ctx, clientAttempts, http.MethodPost, "/topic", RestoreCall{Backup: backup, Topic: &topic, Indexes: indexes}, &RestoreAnswer{})
}

// FinishRestore implements Target.
func (c *Client) FinishRestore(ctx context.Context, backup string) error {
	return c.restoreCall(ctx, clientAttempts, http.MethodPost, "/finish", RestoreCall{Backup: backup}, &RestoreAnswer{})
}

// Restoring implements Target.
func (c *Client) Restoring(ctx context.Context) (string, error) {
	var answer RestoreAnswer
	err := c.restoreCall(ctx, beginAttempts, http.MethodGet, "", nil, &answer)
	return answer.Backup, err
}

// CancelRestore implements Target.
func (c *Client) CancelRestore(ctx context.Context, backup string) error {
	return c.restoreCall(ctx, clientAttempts, http.MethodPost, "/cancel", RestoreCall{Backup: backup}, &RestoreAnswer{})
}

func (c *Client) restoreCall(ctx context.Context, attempts int, method, path string, body, result any) error {
	var payload []byte
	if body != nil {
		payload, _ = json.Marshal(body) // It is of our own types.
	}
	return persist(ctx, attempts, func() (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, RestoreTimeout+clientSilence)
		defer cancel()
		return false, c.restoreRequest(ctx, method, path, "application/json", bytes.NewReader(payload), int64(len(payload)), result)
	})
}

func (c *Client) restoreRequest(ctx context.Context, method, path, contentType string, body io.Reader, size int64, result any) error {
	answer, err := c.send(ctx, method, RestoreRoutes+path, contentType, body, size)
	if err != nil {
		return err
	}
	defer func() { _ = answer.Close() }() // Nothing was written to it.
	return json.NewDecoder(io.LimitReader(answer, maxRestoreAnswer)).Decode(result)
}
