//! A distributed work queue with at-least-once delivery.
