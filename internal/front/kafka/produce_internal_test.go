package kafka

import (
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/topics/sequence"
)

func TestARunOfSlowFailuresKeepsAnIdempotentProducerInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order laneOrder
		for i := range int32(5) {
			claim := batchClaim{idempotent: true, place: sequence.Batch{Producer: 1, First: i, Last: i}}
			if time.Sleep(time.Second); order.overtakes(claim, time.Now()) != (i > 0) {
				t.Fatalf("batch %d is misjudged", i)
			}
			time.Sleep(repeatPatience/3 - 1200*time.Millisecond)
			order.fail(claim, uint64(i), errProduceTimeout)
		}
	})
}

func TestPartitionsThatDoNotExistGetFewLanes(t *testing.T) {
	run := produceRun{conn: &conn{}, arrived: time.Now()}
	defer run.closeProducing()
	run.producing.requests++
	for i := range int32(10_000) {
		_ = run.joinLane(&producePart{}, laneKey{name: "absent", index: i}, errCatalogAway)
	}
	if err := run.joinLane(&producePart{}, laneKey{name: "present"}, nil); err != nil || len(run.producing.lanes) > 2000 {
		t.Errorf("got %v, and %d lanes", err, len(run.producing.lanes))
	}
}
