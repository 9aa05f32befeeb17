// The server's JSON, as far as these pages read it. Package view declares all but
// Pulsar's statistics and schemas. Ids and offsets are strings, since numbers would round them.

/**
 * @typedef {object} TopicSummary
 * @property {string} name
 * @property {number} partitions
 * @property {number} created
 */

/** @typedef {TopicSummary & {properties: Record<string, string>, page: Partition[]}} Description */

/**
 * @typedef {object} Partition
 * @property {string} name
 * @property {number} index
 * @property {string} bundle
 * @property {string} owner
 * @property {string} [error]
 * @property {number} rateIn
 * @property {number} rateOut
 * @property {number} producers
 * @property {number} entries
 * @property {number} storageBytes
 * @property {number} backlog
 * @property {boolean} [terminated]
 * @property {number} ledgerCount
 * @property {Ledger[]} ledgers
 */

/**
 * @typedef {object} Ledger
 * @property {string} id
 * @property {string} state
 * @property {number} entries
 * @property {number} bytes
 * @property {number} lastTime
 * @property {number} ensembleSize
 * @property {number} writeQuorum
 * @property {number} ackQuorum
 * @property {{firstEntry: number, bookies: {name: string, live: boolean}[]}[]} ensembles
 * @property {boolean} offloaded
 */

/**
 * @typedef {object} Stats
 * @property {number} msgRateIn
 * @property {number} msgThroughputIn
 * @property {number} msgRateOut
 * @property {number} msgThroughputOut
 * @property {number} storageSize
 * @property {number} offloadedStorageSize
 * @property {number} backlogSize
 * @property {number} lastPublishTimeStamp
 * @property {Producer[]} publishers
 * @property {Record<string, Subscription>} subscriptions
 */

/** @typedef {{address: string, clientVersion: string, connectedSince: string}} Client */
/** @typedef {Client & {producerName: string, accessMode: string, msgRateIn: number, msgThroughputIn: number}} Producer */
/** @typedef {Client & {consumerName: string, msgRateOut: number, availablePermits: number, unackedMessages: number, lastAckedTimestamp: number}} Consumer */

/**
 * @typedef {object} Subscription
 * @property {string} type
 * @property {boolean} isDurable
 * @property {number} msgBacklog in entries
 * @property {number} backlogMessages -1 if counting took too long
 * @property {number} backlogSize
 * @property {number} msgDelayed
 * @property {number} unackedMessages
 * @property {number} msgRateOut
 * @property {number} msgRateRedeliver
 * @property {number} oldestBacklogMessageAgeSeconds
 * @property {number} lastAckedTimestamp
 * @property {number} lastConsumedTimestamp
 * @property {string} [activeConsumerName]
 * @property {Consumer[]} consumers
 * @property {Stall[]} stallReasons
 */

/** @typedef {{reason: string, consumer?: string, until?: number, detail?: string, partitions?: number[]}} Stall */

/** @typedef {{version: number, type: string, timestamp: number, data: string, properties: Record<string, string>}} Schema */

/** @typedef {{messages: Message[], older?: string, newer: string, atEnd: boolean}} Messages */

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {string} offset
 * @property {string} protocol
 * @property {string} [producer]
 * @property {string} sequenceId
 * @property {number} publishTime
 * @property {number} [eventTime]
 * @property {number} [deliverAt]
 * @property {number | string} [schemaVersion]
 * @property {{key: string, value: string, base64?: boolean}[]} properties
 * @property {number} [propertiesOmitted]
 * @property {Payload | null} key
 * @property {Payload | null} value
 * @property {string} [opaque]
 */

/**
 * @typedef {object} Payload
 * @property {"json" | "text" | "base64"} encoding
 * @property {string} text
 * @property {number} size
 * @property {boolean} [truncated]
 * @property {string} [schema]
 * @property {string} [problem]
 */

/**
 * @typedef {object} Group
 * @property {string} id
 * @property {string} state
 * @property {string} type
 * @property {number} memberCount
 * @property {string[]} topics
 * @property {number} lag
 * @property {number} [lagUnknown]
 * @property {{reason: string, detail: string}[]} stuck
 */

/** @typedef {Group & {coordinator: string, assignor: string, members: Member[], partitions: GroupPartition[]}} GroupDescription */
/** @typedef {{id: string, instanceId?: string, clientId: string, host: string, partitions: number}} Member */

/**
 * @typedef {object} GroupPartition
 * @property {string} topic
 * @property {number} partition
 * @property {string} committed
 * @property {number} commitTime
 * @property {string} end
 * @property {number} lag
 * @property {string} [member]
 * @property {string} [stuck]
 */

export {};
