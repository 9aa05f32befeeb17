// A topic's name, and the pages and routes that go with it.

import { ops, path } from "../lib/api.js";
import { href } from "../lib/router.js";

const partitionSuffix = /-partition-(\d+)$/;

export class TopicName {
  /**
   * @param {string} domain persistent or non-persistent
   * @param {string} tenant
   * @param {string} namespace
   * @param {string} local
   */
  constructor(domain, tenant, namespace, local) {
    this.domain = domain;
    this.tenant = tenant;
    this.namespace = namespace;
    this.local = local;
  }

  /** @param {string} full as in persistent://acme/shop/orders */
  static parse(full) {
    const [scheme, , tenant, namespace, local] = full.split("/");
    return new TopicName(scheme.slice(0, -1), tenant, namespace, local);
  }

  /** @param {import("../lib/router.js").Page} page */
  static of({ params, query }) {
    const domain = query.get("domain") === "non-persistent" ? "non-persistent" : "persistent";
    return new TopicName(domain, params.tenant, params.namespace, params.topic);
  }

  get full() {
    return `${this.domain}://${this.tenant}/${this.namespace}/${this.local}`;
  }

  get persistent() {
    return this.domain === "persistent";
  }

  /** @param {number} index */
  partition(index) {
    return new TopicName(this.domain, this.tenant, this.namespace, `${this.local}-partition-${index}`);
  }

  /** -1 unless the name is a partition's. */
  get partitionIndex() {
    return Number(partitionSuffix.exec(this.local)?.[1] ?? -1);
  }

  /** The partitioned topic that this is a partition of. */
  whole() {
    return new TopicName(this.domain, this.tenant, this.namespace, this.local.replace(partitionSuffix, ""));
  }

  /**
   * @param {string[]} [below] a tab, and what it shows
   * @param {Record<string, string>} [query]
   */
  href(below = [], query = {}) {
    return href(["topic", this.tenant, this.namespace, this.local, ...below], { domain: this.persistent ? "" : this.domain, ...query });
  }

  /** @returns {[string, string][]} the way to this topic's page */
  get crumbs() {
    return [["Topics", href(["topics"])], [`${this.tenant}/${this.namespace}`, href(["topics", this.tenant, this.namespace])]];
  }

  get #segments() {
    return path`${this.tenant}/${this.namespace}/${this.local}`;
  }

  get adminRoute() {
    return `/admin/v2/${this.domain}/${this.#segments}`;
  }

  get viewRoute() {
    return `${ops}/topics/${this.domain}/${this.#segments}`;
  }

  get schemaRoute() {
    return `/admin/v2/schemas/${this.#segments}`;
  }

  get produceRoute() {
    return `/topics/${this.domain}/${this.#segments}`;
  }

  /**
   * The server decodes the name twice, which also lets ".." through a browser.
   * @param {string} subscription
   */
  subscriptionRoute(subscription) {
    return this.adminRoute + path`/subscription/${encodeURIComponent(subscription).replaceAll(".", "%2E")}`;
  }
}
