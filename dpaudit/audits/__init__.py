"""One specification of an audit, and each way to run one."""
