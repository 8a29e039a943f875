"""The only loop: findings, a plan, another execution, a comparison."""
