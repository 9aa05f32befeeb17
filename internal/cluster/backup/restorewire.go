package backup

import (
	"context"
	"errors"
	"io"
)

// ErrRefused means that a restore cannot go on as the cluster now is. The text names
// what is in the way, and the remedy.
var ErrRefused = errors.New("cannot restore")

// Target is a cluster that a backup is restored into. A restore calls BeginRestore. For
// each point it then calls Missing, RestoreLedger for what that returns, and
// RestorePoint; for each topic, RestoreTopic; and at last FinishRestore. Calls for
// different ledgers, partitions and topics may be concurrent.
//
// Every call can be repeated, and an interrupted restore resumes by starting again. Only
// ErrInvalid, ErrRefused and ErrUnreadable are final: after any other error, try again.
// The restore is named by Plan.Backup.
type Target interface {
	// BeginRestore hides the plan's namespaces from clients until FinishRestore. If it
	// refuses, it has changed nothing.
	BeginRestore(ctx context.Context, plan Plan) (Begun, error)
	// Missing says what a partition still lacks.
	Missing(ctx context.Context, backup string, point Point) (Missing, error)
	// RestoreLedger stores a ledger, given its objects one after the other.
	RestoreLedger(ctx context.Context, backup string, upload Upload, objects io.Reader) error
	// RestorePoint makes a partition whole, and returns warnings.
	RestorePoint(ctx context.Context, backup string, point Point) ([]string, error)
	// RestoreTopic stores the schemas of a topic or group log whose partitions are whole.
	// Those with a point have the given indexes, and the others are blank.
	RestoreTopic(ctx context.Context, backup string, topic Item, indexes []int) error
	// FinishRestore lets clients in.
	FinishRestore(ctx context.Context, backup string) error

	// Restoring returns the name of the unfinished restore, or "". There is at most one.
	Restoring(ctx context.Context) (backup string, _ error)
	// CancelRestore deletes what an unfinished restore has brought.
	CancelRestore(ctx context.Context, backup string) error
}

// Plan is what a restore will bring.
type Plan struct {
	// Backup tells this backup from any other, in at most 256 printable bytes. People see it.
	Backup string  `json:"backup"`
	From   Cluster `json:"from"`
	// Items are the chosen namespaces, their tenants, their topics and group logs, in any
	// order. Their Schemas are not needed. A restore resumes only with the same namespaces.
	Items []Item `json:"items"`
}

// Begun is how a restore starts.
type Begun struct {
	Resumed bool `json:"resumed,omitempty"`
	// Whole says that only FinishRestore is left.
	Whole bool `json:"whole,omitempty"`
	// Warnings say what was adapted to this cluster.
	Warnings []string `json:"warnings,omitempty"`
}

// Missing is what a partition lacks.
type Missing struct {
	// Whole says that it needs no RestorePoint either.
	Whole bool `json:"whole,omitempty"`
	// Ledgers are ids among those of Point.Ledgers.
	Ledgers []int64 `json:"ledgers,omitempty"`
}

// Upload describes one of a point's ledgers.
type Upload struct {
	Partition
	Ledger Ledger `json:"ledger"`
	// Compacted says that it is the point's compacted ledger, and no segment.
	Compacted bool `json:"compacted,omitempty"`
	// Sizes are those of its objects, whose runs follow each other from entry 0 to its last.
	Sizes []int64 `json:"sizes,omitempty"`
}
