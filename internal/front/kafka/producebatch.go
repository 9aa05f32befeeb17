package kafka

import (
	"bytes"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"geminga/internal/base/convert"
	"geminga/internal/base/entry"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/front/admission"
)

const (
	// batchCost is what a batch occupies beyond its bytes, on its way to the disk.
	batchCost = 512
	// A request's batches may decompress to unpackingAllowance, and unpackingRatio times their size more.
	unpackingAllowance = 256 << 20
	unpackingRatio     = 64
)

var (
	errTransactional = refusal{kerr.InvalidRecord, "geminga does not support Kafka's transactions; use a producer with no transactional.id"}
	errControlBatch  = refusal{kerr.InvalidRecord, "a client may not write a control batch"}
	errNoSequence    = refusal{kerr.InvalidRecord, "the batch has a producer id, and a negative sequence number"}
	errEarlyZstd     = refusal{kerr.UnsupportedCompressionType, "zstd needs version 7 of Produce"}
	errUnpacking     = refusal{kerr.MessageTooLarge, "the request's batches decompress to too much; send fewer at a time"}
)

// admitBatch checks a batch, takes credit for it, and makes its entry.
func (run *produceRun) admitBatch(part *producePart) error {
	batch, summary, err := run.checkBatch(part.records)
	if err != nil {
		return err
	}
	credit := int64(entry.KafkaSize(batch) + batchCost)
	if err := run.take(run.producing.sending, credit); err != nil {
		return err
	}
	limits := run.server.opts.Limits
	if part.buffer = limits.TryStore(run.producing.sending, credit); part.buffer == nil {
		part.buffer = limits.Storing
		if err := run.take(part.buffer, credit); err != nil {
			run.producing.sending.Release(credit)
			return err
		}
	}
	memory, kept := run.inPlace(batch)
	if !kept {
		var header [entry.HeaderSize]byte
		memory = bytes.Join([][]byte{header[:], batch}, nil) // It does not clear what it is about to fill.
	}
	part.Entry = entry.FromKafka(memory, memory[entry.HeaderSize:], run.arrived.UnixMilli())
	part.Keyless, part.credit, part.records = summary.Keyless, credit, nil
	return nil
}

func (run *produceRun) checkBatch(records []byte) (batch kafkabatch.Batch, summary kafkabatch.Summary, err error) {
	limit := run.server.opts.MaxMessageSize
	if err := checkBatchSize(records, limit); err != nil {
		return nil, summary, err
	}
	if run.unpacking += unpackingRatio * len(records); run.unpacking < 0 {
		return nil, summary, errUnpacking
	}
	if run.version < 3 && kafkabatch.IsLegacy(records) {
		if records, err = kafkabatch.FromLegacy(records); err == nil {
			err = checkBatchSize(records, limit) // It may have grown.
		}
		if err != nil {
			run.unpacking -= kafkabatch.MaxPlainBytes // It does not say how far it came.
			return nil, summary, err
		}
	}
	batch, summary, err = kafkabatch.Check(records)
	switch run.unpacking -= summary.PlainBytes; {
	case err != nil:
	case batch.Control():
		err = errControlBatch
	case batch.Transactional():
		err = errTransactional
	case batch.ProducerID() >= 0 && batch.BaseSequence() < 0:
		err = errNoSequence
	case batch.Codec() == kafkabatch.Zstd && run.version < 7:
		err = errEarlyZstd
	default:
		err = convert.FitsPulsar(batch, summary, limit)
	}
	return batch, summary, err
}

func checkBatchSize(records []byte, limit int) error {
	if len(records) > limit {
		return fmt.Errorf("%w: it has %d bytes, and maxMessageSize is %d; send smaller batches, or raise that", kafkabatch.ErrTooLarge, len(records), limit)
	}
	return nil
}

// take flushes before it waits, since what is gathered holds some of the credit.
func (run *produceRun) take(credit *admission.Credit, n int64) error {
	if credit.TryTake(n) {
		return nil
	}
	run.flushProduced()
	if credit.Take(run.patience(), n) != nil {
		return errProduceTimeout
	}
	return nil
}
