"""What every other package uses: findings, hiding secrets, and wording."""
