package kafka

import "geminga/internal/front/admission"

// listingBytes bounds the memory of all large answers about topics that are being built or sent.
const listingBytes = 64 << 20

type listingCredit struct{ *admission.Credit }

func (l *listingCredit) init() { l.Credit = admission.NewCredit(listingBytes) }
