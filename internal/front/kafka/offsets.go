package kafka

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"geminga/internal/cluster/group"
)

func offsetAPIs() []api {
	return []api{
		on(0, 6, (*conn).findCoordinator), on(0, 10, (*conn).offsetCommit), on(0, 10, (*conn).offsetFetch), on(0, 0, (*conn).offsetDelete),
	}
}

// coordinatorCode returns Kafka's code for an error of the coordinator, or of a judge.
func coordinatorCode(err error) int16 {
	if refused, ok := errors.AsType[group.Refusal](err); ok {
		return int16(refused)
	}
	if errors.Is(err, errCatalogAway) { // Its own code is not one that clients expect of a coordinator.
		return kerr.CoordinatorLoadInProgress.Code
	}
	return codeOf(err, kerr.CoordinatorNotAvailable,
		coding{group.ErrNotCoordinator, kerr.NotCoordinator},
		coding{group.ErrLoading, kerr.CoordinatorLoadInProgress},
		coding{group.ErrBusy, kerr.CoordinatorLoadInProgress},
		coding{group.ErrUnheld, kerr.CoordinatorLoadInProgress},
		coding{group.ErrFull, kerr.GroupMaxSizeReached},
		coding{group.ErrNotFound, kerr.GroupIDNotFound},
		coding{group.ErrNotEmpty, kerr.NonEmptyGroup},
		coding{group.ErrSubscribed, kerr.GroupSubscribedToTopic},
	)
}
