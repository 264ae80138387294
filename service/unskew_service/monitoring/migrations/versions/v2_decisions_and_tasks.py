"""Decisions, feedback that names no class, and ids that two tasks may share.

Every new column's default is true of the rows and sums that are there, and of those that a replica of the first release
adds while it is being replaced.
"""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("unskew_models", sa.Column("task", sa.Text))
    op.add_column("unskew_models", sa.Column("error_bound", sa.JSON(none_as_null=True)))
    for name in ("without_plain", "unsure", "turned_away", "caught"):
        op.add_column("unskew_tallies", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    # SQLite's key has no name to drop it by, until the convention gives it PostgreSQL's.
    with op.batch_alter_table("unskew_predictions", naming_convention={"pk": "%(table_name)s_pkey"}) as table:
        table.add_column(sa.Column("decision", sa.Text, nullable=False, server_default="accept"))
        table.add_column(sa.Column("candidates", sa.JSON(none_as_null=True)))
        table.add_column(sa.Column("true_none_of_these", sa.Boolean, nullable=False, server_default=sa.false()))
        table.add_column(sa.Column("first_labelled_at", sa.Double))
        table.drop_constraint("unskew_predictions_pkey", type_="primary")
        table.create_primary_key("unskew_predictions_pkey", ["id", "model"])
