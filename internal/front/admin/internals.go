package admin

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"geminga/internal/base/name"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

// These describe a partition's ledgers and cursors, in three of Pulsar's shapes.
var internalsRoutes = []route{
	on("GET", topicPath+"/internalStats", access.Lookup, (*Server).getInternalStats, "Get a topic's ledgers and cursors").gives(internalStats{}),
	on("GET", topicPath+"/partitioned-internalStats", access.Lookup, (*Server).getPartitionedInternalStats, "Get each partition's ledgers and cursors").gives(partitionedInternalStats{}),
	on("GET", topicPath+"/internal-info", access.Lookup, (*Server).getInternalInfo, "Get a topic's ledgers and durable cursors, or each partition's").gives(internalInfo{}),
	on("GET", topicPath+"/backlog", access.Consume, (*Server).getBacklogSummary, "Get a topic's backlogs").gives(backlogSummary{}),
}

// listedRanges is how many of a cursor's acknowledged ranges are listed. There is no bound on their number.
const listedRanges = 100

// internals is what a partition tells of its ledgers and cursors.
type internals struct {
	topic.Stats
	acked map[string]topic.AckedRanges
	topic catalog.Topic
	// offloaded is by the ledgers that message ids name.
	offloaded map[int64]bool
}

func internalsErrand[T any](s *Server, found catalog.Resolved, path string, describe func(internals) T) errand[T] {
	return errand[T]{
		method: http.MethodGet, path: path,
		here: func(_ context.Context, t *topic.Topic) (none T, _ error) {
			stats, err := t.Stats()
			if err != nil {
				return none, err
			}
			acked, err := t.AckedRanges(listedRanges)
			_, offloaded := s.describeOffload(t.Name(), stats)
			return describe(internals{stats, acked, found.Topic, offloaded}), err
		},
	}
}

func byPartition[T any](partitions []name.Topic, all []T) map[string]T {
	named := make(map[string]T, len(all))
	for i, one := range all {
		named[partitions[i].String()] = one
	}
	return named
}

type internalStats struct {
	EntriesAdded         int64                  `json:"entriesAddedCounter"`
	NumberOfEntries      int64                  `json:"numberOfEntries"`
	TotalSize            int64                  `json:"totalSize"`
	CurrentLedgerEntries int64                  `json:"currentLedgerEntries"`
	CurrentLedgerSize    int64                  `json:"currentLedgerSize"`
	PendingAdds          int64                  `json:"pendingAddEntriesCount"`
	LastConfirmedEntry   string                 `json:"lastConfirmedEntry"`
	State                string                 `json:"state"`
	Ledgers              []ledgerInfo           `json:"ledgers"`
	Cursors              map[string]cursorStats `json:"cursors"`
	CompactedLedger      ledgerInfo             `json:"compactedLedger"`
	Properties           map[string]string      `json:"properties"`
}

type ledgerInfo struct {
	LedgerID  int64 `json:"ledgerId"`
	Entries   int64 `json:"entries"`
	Size      int64 `json:"size"`
	Offloaded bool  `json:"offloaded"`
}

type cursorStats struct {
	MarkDeletePosition string `json:"markDeletePosition"`
	ReadPosition       string `json:"readPosition"`
	Active             bool   `json:"active"`
	SinceFirstUnacked  int64  `json:"numberOfEntriesSinceFirstNotAckedMessage"`
	AckedRanges        string `json:"individuallyDeletedMessages"`
	AckedRangeCount    int    `json:"totalNonContiguousDeletedMessagesRange"`
	AckedBeyond        int64  `json:"individuallyDeletedEntries"` // Ours.
}

func describeInternals(in internals) internalStats {
	out := internalStats{
		EntriesAdded: in.Added, PendingAdds: in.Pending,
		TotalSize: in.StorageBytes, LastConfirmedEntry: in.LastConfirmed.String(), State: "ClosedLedger",
		Ledgers: []ledgerInfo{}, Cursors: map[string]cursorStats{}, Properties: orEmpty(in.topic.Properties),
		CompactedLedger: ledgerInfo{LedgerID: in.Compacted.Ledger, Entries: in.Compacted.Entries, Size: in.Compacted.Bytes},
	}
	for _, segment := range in.Segments {
		out.NumberOfEntries += segment.Entries
		out.Ledgers = append(out.Ledgers, ledgerInfo{LedgerID: segment.Ledger, Entries: segment.Entries, Size: segment.Bytes, Offloaded: in.offloaded[segment.Ledger]})
		if segment.Open {
			out.State, out.CurrentLedgerEntries, out.CurrentLedgerSize = "LedgerOpened", segment.Entries, segment.Bytes
		}
	}
	if in.Terminated != nil {
		out.State = "Terminated"
	}
	for _, sub := range in.Subscriptions {
		acked := in.acked[sub.Name]
		ranges := mapSlice(acked.Oldest, func(r topic.AckedRange) string { return fmt.Sprintf("(%s..%s]", r.After, r.Through) })
		out.Cursors[sub.Name] = cursorStats{
			MarkDeletePosition: sub.MarkDelete.String(), ReadPosition: sub.Read.String(), Active: len(sub.Consumers) > 0,
			SinceFirstUnacked: sub.Reached + 1, AckedBeyond: sub.AckedBeyond,
			AckedRanges: "[" + strings.Join(ranges, ",") + "]", AckedRangeCount: acked.Count,
		}
	}
	return out
}

func (s *Server) getInternalStats(ctx context.Context, r *request) (any, error) {
	found, err := s.resolveOne(ctx, r, http.StatusNotFound)
	if err != nil {
		return nil, err
	}
	return internalsErrand(s, found, "/internalStats", describeInternals).run(ctx, s, r, r.topic)
}

type partitionedInternalStats struct {
	Metadata   partitionedMetadata      `json:"metadata"`
	Partitions map[string]internalStats `json:"partitions"`
}

func (s *Server) getPartitionedInternalStats(ctx context.Context, r *request) (any, error) {
	found, err := s.resolveWhole(ctx, r)
	if err != nil {
		return nil, err
	}
	partitions := partitionsOf(found)
	all, err := internalsErrand(s, found, "/internalStats", describeInternals).runAll(ctx, s, r, partitions)
	return partitionedInternalStats{describeLayout(found.Topic), byPartition(partitions, all)}, err
}

type internalInfo struct {
	CreationDate string                `json:"creationDate"`
	Ledgers      []ledgerDetails       `json:"ledgers"`
	Terminated   *entryPosition        `json:"terminatedPosition,omitempty"`
	Cursors      map[string]cursorInfo `json:"cursors"`
	Properties   map[string]string     `json:"properties"`
}

type ledgerDetails struct {
	LedgerID  int64 `json:"ledgerId"`
	Entries   int64 `json:"entries"`
	Size      int64 `json:"size"`
	Timestamp int64 `json:"timestamp"`
	Offloaded bool  `json:"isOffloaded"`
}

type entryPosition struct {
	Ledger int64 `json:"ledgerId"`
	Entry  int64 `json:"entryId"`
}

type cursorInfo struct {
	MarkDelete  entryPosition `json:"markDelete"`
	AckedRanges []entryRange  `json:"individualDeletedMessages"`
}

type entryRange struct {
	From entryPosition `json:"from"`
	To   entryPosition `json:"to"`
}

func (in internals) ledgerDetails() []ledgerDetails {
	all := []ledgerDetails{}
	for _, segment := range in.Segments {
		all = append(all, ledgerDetails{segment.Ledger, segment.Entries, segment.Bytes, millis(segment.LastTime), in.offloaded[segment.Ledger]})
	}
	return all
}

func describeInfo(in internals) internalInfo {
	out := internalInfo{
		CreationDate: in.topic.Created.Format(timeLayout), Ledgers: in.ledgerDetails(), Terminated: (*entryPosition)(in.Terminated),
		Cursors: map[string]cursorInfo{}, Properties: orEmpty(in.topic.Properties),
	}
	for _, sub := range in.Subscriptions {
		if sub.Durable {
			out.Cursors[sub.Name] = cursorInfo{entryPosition(sub.MarkDelete), mapSlice(in.acked[sub.Name].Oldest, func(r topic.AckedRange) entryRange {
				return entryRange{entryPosition(r.After), entryPosition(r.Through)}
			})}
		}
	}
	return out
}

func (s *Server) getInternalInfo(ctx context.Context, r *request) (any, error) {
	found, err := s.resolveForReading(ctx, r.topic)
	if err != nil {
		return nil, err
	}
	partitions := partitionsOf(found)
	all, err := internalsErrand(s, found, "/internal-info", describeInfo).runAll(ctx, s, r, partitions)
	if !isWhole(found) {
		return all[0], err
	}
	return map[string]any{"partitions": byPartition(partitions, all)}, err
}

// backlogSummary counts entries, as Pulsar's does.
type backlogSummary struct {
	TopicName      string                   `json:"topicName"`
	BrokerName     string                   `json:"brokerName"`
	StorageSize    int64                    `json:"storageSize"`
	TotalMessages  int64                    `json:"totalMessages"`
	MessageBacklog int64                    `json:"messageBacklog"`
	Ledgers        []ledgerDetails          `json:"dataLedgerDetails"`
	Cursors        map[string]cursorBacklog `json:"cursorDetails"`
	GeneratedAt    int64                    `json:"statGeneratedAt"`
}

type cursorBacklog struct {
	Backlog int64 `json:"cursorBacklog"`
}

func (s *Server) getBacklogSummary(ctx context.Context, r *request) (any, error) {
	found, err := r.resolveLog(ctx, s.resolveForReading)
	if err != nil {
		return nil, err
	}
	return internalsErrand(s, found, "/backlog", func(in internals) backlogSummary {
		out := backlogSummary{
			TopicName: r.topic.String(), BrokerName: brokerID(s.opts.WebURL), StorageSize: in.StorageBytes,
			Ledgers: in.ledgerDetails(), Cursors: map[string]cursorBacklog{}, GeneratedAt: time.Now().UnixMilli(),
		}
		for _, segment := range in.Segments {
			out.TotalMessages += segment.Entries
		}
		for _, sub := range in.Subscriptions {
			if sub.Durable {
				out.Cursors[sub.Name] = cursorBacklog{sub.Backlog}
				out.MessageBacklog += sub.Backlog
			}
		}
		return out
	}).run(ctx, s, r, r.topic)
}
