package admin

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"geminga/internal/base/name"
	"geminga/internal/cluster/offload"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/objstore"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/topic"
)

type offloadBroker interface {
	Offload(ctx context.Context, t *topic.Topic, limit int64) error
	OffloadStatus(t name.Topic) offload.Status
	WalkStore(ctx context.Context, location string, visit func(_ ledger.StoreItem, owner string, recorded bool) error) error
}

var offloadRoutes = []route{
	on("PUT", topicPath+"/offload", access.TenantAdmin, (*Server).startOffload, "Offload the closed ledgers before a message's").takes(messageID{}),
	on("GET", topicPath+"/offload", access.TenantAdmin, (*Server).getOffload, "Get the state of the last request to offload").gives(offloadStatus{}),
	on("GET", namespacePath+"/scanOffloadedLedgers", access.TenantAdmin, (*Server).scanOffloaded, "List the namespace's objects in its store").gives(offloadScan{}),
}

type offloadStatus struct {
	compactionStatus
	FirstKept messageID `json:"firstUnoffloadedMessage"`
}

func (s *Server) startOffload(ctx context.Context, r *request) (any, error) {
	to, err := r.decodePosition(nil)
	if err == nil {
		_, err = r.resolveLog(ctx, s.opts.Catalog.ResolveFresh)
	}
	if err != nil {
		return nil, err
	}
	return change(http.MethodPut, "/offload", to.messageID, func(ctx context.Context, t *topic.Topic) error {
		return s.opts.Broker.Offload(ctx, t, to.LedgerID)
	}).run(ctx, s, r, r.topic)
}

func (s *Server) getOffload(ctx context.Context, r *request) (any, error) {
	if _, err := r.resolveLog(ctx, s.resolveForReading); err != nil {
		return nil, err
	}
	return errand[offloadStatus]{
		method: http.MethodGet, path: "/offload",
		here: func(_ context.Context, t *topic.Topic) (offloadStatus, error) {
			out := offloadStatus{compactionStatus{Status: "SUCCESS"}, messageID{-1, -1, -1}}
			switch status := s.opts.Broker.OffloadStatus(t.Name()); {
			case !status.Asked:
				out.Status = "NOT_RUN"
			case status.Running:
				out.Status = "RUNNING"
			case status.Err != nil:
				out.Status, out.LastError = "ERROR", status.Err.Error()
			default:
				out.FirstKept = messageID{status.FirstKept, 0, -1}
			}
			return out, nil
		},
	}.run(ctx, s, r, r.topic)
}

// offloadStats is part of a topic's statistics.
type offloadStats struct {
	OffloadedSize      int64 `json:"offloadedStorageSize"`
	LastOffloadLedger  int64 `json:"lastOffloadLedgerId"`
	LastOffloadSuccess int64 `json:"lastOffloadSuccessTimeStamp"`
	LastOffloadFailure int64 `json:"lastOffloadFailureTimeStamp"`
}

func (sum *offloadStats) add(part offloadStats) {
	sum.OffloadedSize += part.OffloadedSize
	if sum.LastOffloadFailure = max(sum.LastOffloadFailure, part.LastOffloadFailure); part.LastOffloadSuccess > sum.LastOffloadSuccess {
		sum.LastOffloadLedger, sum.LastOffloadSuccess = part.LastOffloadLedger, part.LastOffloadSuccess
	}
}

// describeOffload also says which segments have an object, by the ledgers that their ids name.
// The partition knows those from before its load, and its broker those since.
func (s *Server) describeOffload(t name.Topic, stats topic.Stats) (_ offloadStats, offloaded map[int64]bool) {
	status, offloaded := s.opts.Broker.OffloadStatus(t), map[int64]bool{}
	out := offloadStats{LastOffloadSuccess: millis(status.LastSuccess), LastOffloadFailure: millis(status.LastFailure)}
	known := slices.Sorted(slices.Values(stats.Offloaded))
	for _, g := range stats.Segments {
		if _, found := slices.BinarySearch(known, g.Holder); found || status.Offloaded[g.Holder] {
			out.OffloadedSize, offloaded[g.Ledger] = out.OffloadedSize+g.Bytes, true
		}
		if g.Holder == status.LastLedger {
			out.LastOffloadLedger = g.Ledger
		}
	}
	return out, offloaded
}

// maxScanned bounds the objects that a scan lists. It counts all.
const maxScanned = 10_000

type offloadScan struct {
	Objects []scannedObject `json:"objects"`
	Total   int             `json:"total"`
	Errors  int             `json:"errors"`
	Unknown int             `json:"unknown"`
}

type scannedObject struct {
	Ledger int64  `json:"ledgerId"`
	Topic  string `json:"name"`
	URI    string `json:"uri"`
	Size   int64  `json:"size"`
	Status string `json:"status"`
}

// scanOffloaded shows nothing of other namespaces, though they may share the store.
func (s *Server) scanOffloaded(ctx context.Context, r *request) (any, error) {
	scope, err := s.namespaceScope(ctx, r)
	if err != nil {
		return nil, err
	}
	layers, err := s.opts.Catalog.Policies(ctx, scope)
	if err != nil {
		return nil, err
	}
	p := s.opts.Broker.Policies(layers).Offload
	if err := p.Obstacle(); err != nil {
		return nil, err
	}
	scan := offloadScan{Objects: []scannedObject{}}
	err = s.opts.Broker.WalkStore(ctx, offload.Location(p.Store), func(item ledger.StoreItem, owner string, recorded bool) error {
		topicID, index, _ := partition.ParseOwner(owner)
		id, _ := catalog.ParseID(topicID) // No topic has the zero id.
		t, err := s.opts.Catalog.CachedTopic(id)
		if errors.Is(err, catalog.ErrTopicNotFound) || err == nil && !scope.Covers(t) {
			return nil
		}
		object := scannedObject{item.Ledger, t.Name.Partition(index).String(), item.Name(), item.Size, "OK"}
		if scan.Total++; !recorded {
			object.Status, scan.Unknown = "UNKNOWN", scan.Unknown+1
		}
		if len(scan.Objects) < maxScanned {
			scan.Objects = append(scan.Objects, object)
		}
		return err
	})
	if errors.Is(err, objstore.ErrUnavailable) {
		err = fail(http.StatusServiceUnavailable, "Cannot list the store, which may not have been used yet: %v", err)
	}
	return scan, err
}
