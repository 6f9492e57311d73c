"""Feishu (Lark): an adapter for version 2 events, and a simulated tenant."""

from channels_demo.feishu.adapter import FeishuAdapter
from channels_demo.feishu.simulator import FeishuSimulator

__all__ = ["FeishuAdapter", "FeishuSimulator"]
