package peer

// SeesObject asks a broker whether it can reach the object of the ledger with an id.
var SeesObject = Method[int64, None]{"sees-object"}
